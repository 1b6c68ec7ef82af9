#include "verify/references.h"

namespace routerlab {

References::References(const Fixture& fixture)
    : fixture_(fixture),
      logits_(fixture.tokens.hidden ? reference_logits(fixture.router, fixture.tokens.hidden)
                                    : exact_logits(fixture.tokens.logits)),
      gate_logits_(logits_.as_fp32()) {
  for (int64_t token = 0; token < tokens(); ++token)
    has_answer_.push_back(logits_.finite(token) && !fixture.tokens.padding(token));
}

Truth References::from_gate_logits(DType dtype) {
  if (!rounded_gate_logits_.contains(dtype)) rounded_gate_logits_[dtype] = exact_logits(gate_logits_.converted(dtype));
  return {fixture_.router, fixture_.tokens, rounded_gate_logits_[dtype]};
}

RowComparison References::compare(const Outputs& outputs, const Outputs& with_every_token) const {
  return compare_rows(outputs, with_every_token, tokens(),
                      [&](int64_t token) { return has_answer_[token] && token < with_every_token.rows(); });
}

}  // namespace routerlab
