// The truths that one fixture's tiers are judged against.
#pragma once

#include "fixtures/fixture.h"
#include "verify/difference.h"
#include "verify/judge.h"

namespace routerlab {

class References {
 public:
  explicit References(const Fixture& fixture);

  int64_t tokens() const { return fixture_.tokens.count(); }
  // What gates are given, before rounding to the type that each reads.
  const Matrix& gate_logits() const { return gate_logits_; }

  Truth from_hidden_states() const { return {fixture_.router, fixture_.tokens, logits_}; }
  Truth from_gate_logits(DType dtype);

  // False for padding, and for rows that are not finite. Comparisons leave those out.
  bool has_answer(int64_t row) const { return has_answer_[row % tokens()]; }
  RowComparison compare(const Outputs& outputs, const Outputs& with_every_token) const;

 private:
  const Fixture& fixture_;
  ReferenceLogits logits_;
  Matrix gate_logits_;
  std::map<DType, ReferenceLogits> rounded_gate_logits_;
  std::vector<bool> has_answer_;
};

}  // namespace routerlab
