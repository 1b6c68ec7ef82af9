#include "stages/route/probes/tie_rule.h"

#include <algorithm>

#include "stages/route/judge/reference_routing.h"

namespace routerlab::probes {

void TieRule::observe(const Truth& truth, const Outputs& outputs) {
  if (!outputs.ids || truth.router.hash_table || truth.tokens.given_ids || truth.router.rule.shared_experts > 0) return;
  const Router unbiased{truth.router.rule};  // the probe's selection bias is zero
  for (int64_t row = 0; row < outputs.rows(); ++row) {
    const auto logits = truth.logits.row(row % truth.logits.tokens());
    const std::vector<int32_t> lower = reference_routing(unbiased, logits).ids;
    std::vector<int32_t> higher = reference_routing(unbiased, std::vector(logits.rbegin(), logits.rend())).ids;
    for (int32_t& id : higher) id = static_cast<int32_t>(logits.size()) - 1 - id;
    if (std::ranges::is_permutation(lower, higher)) continue;
    const auto chosen = outputs.ids.row<int32_t>(row).first(lower.size());
    ++ties_;
    to_lower_ += std::ranges::is_permutation(chosen, lower) ? 1 : 0;
    to_higher_ += std::ranges::is_permutation(chosen, higher) ? 1 : 0;
  }
}

std::string TieRule::text() const {
  if (ties_ == 0) return {};
  if (to_lower_ == ties_) return "a tie goes to the lower id";
  return to_higher_ == ties_ ? "a tie goes to the higher id" : "ties go neither always to the lower id nor the higher";
}

}  // namespace routerlab::probes
