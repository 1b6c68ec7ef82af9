#include "stages/route/judge/references.h"

#include <algorithm>

namespace routerlab {
namespace {

ReferenceLogits logits_of(const Fixture& fixture) {
  if (!fixture.tokens.hidden) return exact_logits(fixture.tokens.logits);
  ReferenceLogits logits = reference_logits(fixture.router, fixture.tokens.hidden);
  if (fixture.provenance.contains(exact_sums_attribute)) std::ranges::fill(logits.tolerances, 0.0F);
  return logits;
}

}  // namespace

References::References(const std::shared_ptr<const Fixture>& fixture) : References(fixture, logits_of(*fixture)) {}

References::References(std::shared_ptr<const Fixture> fixture, ReferenceLogits logits)
    : owned_(std::move(fixture)), fixture_(*owned_), logits_(std::move(logits)), gate_logits_(logits_.as_fp32()) {
  for (int64_t token = 0; token < tokens(); ++token)
    has_answer_.push_back(logits_.finite(token) && !fixture_.tokens.padding(token));
}

References References::sample(std::span<const int64_t> tokens) const {
  Fixture part{fixture_.name, fixture_.origin, fixture_.provenance, fixture_.router,
               gather_rows(fixture_.tokens, tokens)};
  References sampled(std::make_shared<const Fixture>(std::move(part)), logits_.gather(tokens));
  sampled.gate_logits_ = gather_rows(gate_logits_, tokens);
  sampled.gate_logits_replaced_ = gate_logits_replaced_;
  return sampled;
}

void References::replace_gate_logits(int64_t token, std::span<const float> logits) {
  std::ranges::copy(logits, gate_logits_.row<float>(token).begin());
  gate_logits_replaced_ = true;
}

Fixture References::fixture_for_gates() const {
  Fixture copy = fixture_;
  if (!gate_logits_replaced_) return copy;
  copy.router.weight = copy.router.bias = copy.tokens.hidden = {};
  copy.tokens.logits = gate_logits_;
  return copy;
}

Truth References::from_gate_logits(DType dtype) {
  if (!rounded_gate_logits_.contains(dtype)) rounded_gate_logits_[dtype] = exact_logits(gate_logits_.converted(dtype));
  return {fixture_.router, fixture_.tokens, rounded_gate_logits_[dtype]};
}

}  // namespace routerlab
