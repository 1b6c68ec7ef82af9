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

Matrix gather_rows(const Matrix& matrix, std::span<const int64_t> rows) {
  if (!matrix) return {};
  Matrix gathered(matrix.dtype(), std::ssize(rows), matrix.columns());
  for (int64_t i = 0; i < gathered.rows(); ++i) std::ranges::copy(matrix.row_bytes(rows[i]), gathered.view().row(i));
  return gathered;
}

Outputs gather_rows(const Outputs& outputs, std::span<const int64_t> rows) {
  return {gather_rows(outputs.logits, rows), gather_rows(outputs.ids, rows), gather_rows(outputs.weights, rows),
          outputs.declaration, gather_rows(outputs.wide_ids, rows)};
}

Tokens gather_rows(const Tokens& tokens, std::span<const int64_t> rows) {
  return {gather_rows(tokens.hidden, rows), gather_rows(tokens.logits, rows), gather_rows(tokens.token_ids, rows),
          gather_rows(tokens.is_padding, rows)};
}

std::vector<int64_t> run_of(int64_t first, int64_t count, int64_t period) {
  std::vector<int64_t> numbers(count);
  for (int64_t i = 0; i < count; ++i) numbers[i] = (first + i) % period;
  return numbers;
}

References::References(const Fixture& fixture) : References(fixture, logits_of(fixture)) {}

References::References(const Fixture& fixture, ReferenceLogits logits)
    : fixture_(fixture), logits_(std::move(logits)), gate_logits_(logits_.as_fp32()) {
  for (int64_t token = 0; token < tokens(); ++token)
    has_answer_.push_back(logits_.finite(token) && !fixture.tokens.padding(token));
}

References References::sample(std::span<const int64_t> tokens) const {
  const auto part = std::make_shared<const Fixture>(Fixture{fixture_.name, fixture_.origin, fixture_.provenance,
                                                            fixture_.router, gather_rows(fixture_.tokens, tokens)});
  References sampled(*part, logits_.gather(tokens));
  sampled.owned_ = part;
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

std::vector<int64_t> References::tokens_with_answers() const {
  std::vector<int64_t> found = run_of(0, tokens());
  std::erase_if(found, [&](int64_t token) { return !has_answer_[token]; });
  return found;
}

RowComparison References::compare(const Outputs& outputs, const Outputs& with_every_token) const {
  return compare_rows(outputs, with_every_token, tokens(),
                      [&](int64_t token) { return has_answer_[token] && token < with_every_token.rows(); });
}

}  // namespace routerlab
