// The truths that one fixture's tiers are judged against.
#pragma once

#include <memory>

#include "fixtures/fixture.h"
#include "stages/route/judge/judge.h"

namespace routerlab {

// The root attribute of a fixture whose sums are exact in any order, so that its logits get no tolerance.
constexpr const char* exact_sums_attribute = "exact_sums";

class References {
 public:
  explicit References(const std::shared_ptr<const Fixture>& fixture);

  // Of a fixture that has these tokens of this one, and no recordings.
  References sample(std::span<const int64_t> tokens) const;

  const Fixture& fixture() const { return fixture_; }
  int64_t tokens() const { return fixture_.tokens.count(); }
  // What gates are given, before rounding to the type that each reads.
  const Matrix& gate_logits() const { return gate_logits_; }
  // For rows that no hidden state can give, such as a few NaN among numbers. Call it before any gate is judged.
  void replace_gate_logits(int64_t token, std::span<const float> logits);
  // Those logits in place of the hidden states, if any were replaced.
  Fixture fixture_for_gates() const;

  Truth from_hidden_states() const { return {fixture_.router, fixture_.tokens, logits_}; }
  Truth from_gate_logits(DType dtype);

  // False for padding, and for rows that are not finite. Comparisons leave those out.
  bool has_answer(int64_t row) const { return has_answer_[row % tokens()]; }

 private:
  References(std::shared_ptr<const Fixture> fixture, ReferenceLogits logits);

  std::shared_ptr<const Fixture> owned_;
  const Fixture& fixture_;
  ReferenceLogits logits_;
  Matrix gate_logits_;
  bool gate_logits_replaced_ = false;
  std::map<DType, ReferenceLogits> rounded_gate_logits_;
  std::vector<bool> has_answer_;
};

}  // namespace routerlab
