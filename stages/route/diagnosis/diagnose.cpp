#include "stages/route/diagnosis/diagnose.h"

#include "core/support/error.h"
#include "stages/route/diagnosis/mistakes.h"
#include "stages/route/judge/weight_bias.h"

namespace routerlab {
namespace {

// Errors no larger than bf16's rounding, against the size of the logits themselves.
bool logits_are_merely_coarse(const Truth& truth, const RouteJudgement& judgement) {
  double squares = 0;
  int64_t count = 0;
  for (const double logit : truth.logits.values) {
    if (!std::isfinite(logit)) continue;
    squares += logit * logit;
    ++count;
  }
  return judgement.logits.max_absolute < 0x1p-5 * std::sqrt(squares / static_cast<double>(count));
}

FaultKind kind_by_symptom(const Truth& truth, const RouteJudgement& judgement) {
  if (judgement.faults.contains(checks::logits)) {
    if (judgement.has_unwritten_logits) return FaultKind::shapes;
    return logits_are_merely_coarse(truth, judgement) ? FaultKind::precision : FaultKind::unknown;
  }
  if (judgement.has_invalid_ids) return FaultKind::invalid_ids;
  const bool weights_are_close = judgement.weights.max_relative < 0x1p-5 && !judgement.has_non_finite_weights;
  if (judgement.faults.contains(checks::routing)) {
    // Coarse logits that a tier does not return move nearly every weight a little, and few tokens far.
    const bool coarse = weights_are_close && judgement.faults.contains(checks::weights) &&
                        judgement.routing.faults * 4 < judgement.routing.tokens;
    return coarse ? FaultKind::precision : FaultKind::selection;
  }
  return weights_are_close ? FaultKind::precision : FaultKind::weights;
}

// What the outputs show by themselves, with no mistake to try.
std::optional<Diagnosis> plain_to_see(const Truth& truth, const Outputs& outputs, const RouteJudgement& judgement) {
  if (judgement.weight_bias)
    return Diagnosis{FaultKind::weights,
                     fmt::format("Its weights are {} on average.", excess_text(*judgement.weight_bias))};
  if (judgement.faults.size() == 1 && judgement.faults.contains(checks::weights) && !judgement.slots.empty() &&
      *judgement.slots.begin() >= truth.router.rule.top_k) {
    return Diagnosis{FaultKind::weights,
                     "Only a shared slot's weight is wrong. If it is meant, declare it as shared_weight."};
  }
  if (!outputs.wide_ids) return std::nullopt;
  const int64_t first = outputs.wide_ids.row<int64_t>(0)[0];
  const std::span halves(outputs.wide_ids.view().row<int32_t>(0), outputs.ids.columns());
  const bool are_pairs = first > INT32_MAX && truth.logits.finite(0) &&
                         std::ranges::is_permutation(halves.first(truth.router.rule.top_k), truth.routing(0).ids);
  if (!are_pairs) return std::nullopt;
  return Diagnosis{FaultKind::invalid_ids,
                   "Its ids are right if they are read as int32: it wrote 32-bit ids to a 64-bit buffer."};
}

}  // namespace

Diagnosis diagnose(const Truth& truth, const Outputs& outputs, const RouteJudgement& judgement, bool is_gate) {
  std::optional<Diagnosis> found = plain_to_see(truth, outputs, judgement);
  if (!found) found = find_mistake(truth, outputs, judgement, is_gate);
  if (!found) return {kind_by_symptom(truth, judgement)};
  if (found->kind == FaultKind::outputs && outputs.weights && judgement.faults.size() == 1)
    found->sentence += " Its ids and weights are right.";
  return *found;
}

}  // namespace routerlab
