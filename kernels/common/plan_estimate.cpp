#include "kernels/common/plan_estimate.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/common/canonical_order.h"

namespace routerlab::kernels {

double estimated_microseconds(const Plan& plan, const PlanCase& which, const PlanDevice& device) {
  const double tokens = static_cast<double>(std::max<int64_t>(which.tokens, 1));
  const double blocks = std::ceil(1.0 * which.experts / plan.experts) * std::ceil(tokens / plan.tokens) * plan.split;
  const double waves = std::ceil(blocks / device.multiprocessors);
  const double slices = 1.0 * canonical::parts / plan.split * canonical::slices_per_part(which.hidden);
  const double live = std::min<double>(plan.tokens, tokens);
  const double logits = tokens * which.experts;
  const double gate = which.routes ? 0.5 + logits * 2.2e-6 : 0.0;
  if (plan.kernel != PlanKernel::wgmma) {
    const double kilobytes = 0.256 * slices * (plan.experts * which.weight_bytes / 2.0 + live);
    const double base = 0.8 + waves * (0.1 + kilobytes / 45) + gate;
    if (plan.kernel == PlanKernel::fused)
      return (which.hidden > max_quick_hidden || which.experts > 512 ? 4 : 1) * base + 0.35 + logits * 3e-5;
    return base + (plan.split > 1 ? 0.25 : 0.0) + (which.routes ? 0.7 : 0.0);
  }
  const double terms = which.weight_bytes == 4 ? 3 : 1;
  const double rows = live + terms * plan.experts;
  const double slice =
      std::max({rows * 0.256 / (plan.cluster == 4 ? 95 : plan.cluster == 2 ? 80 : 57), terms * plan.tokens * plan.experts * 4.3e-5, terms * 0.18});
  const double parts = plan.split > 1 ? part_lines(plan.split) * logits * 1.2e-6 : 0.0;
  const bool second_kernel = plan.split > 1 || (which.routes && !plan.gates);
  return waves * (1.5 + slices * slice) + parts + gate + (second_kernel ? 0.7 : 0.0) + (plan.cluster > 1 ? 0.4 : 0.0) +
         (terms > 1 ? 2.0 : 0.0);
}

std::vector<Plan> ranked_plans(const PlanCase& which, const PlanDevice& device) {
  std::vector<std::pair<double, Plan>> timed;
  for (const Plan& plan : all_plans()) {
    if (plan_fits(plan, which, device)) timed.emplace_back(estimated_microseconds(plan, which, device), plan);
  }
  std::stable_sort(timed.begin(), timed.end(), [](const auto& a, const auto& b) { return a.first < b.first; });
  std::vector<Plan> plans;
  plans.reserve(timed.size());
  for (const auto& [time, plan] : timed) plans.push_back(plan);
  return plans;
}

int64_t rounded_batch_size(int64_t tokens) {
  const auto power = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(tokens)));
  return tokens <= power / 4 * 3 ? power / 4 * 3 : power;
}

}  // namespace routerlab::kernels
