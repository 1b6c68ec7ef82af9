#include "kernels/route/plan/plan_estimate.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <tuple>

#include "kernels/route/order/canonical_order.h"

namespace routerlab::kernels {
namespace {

// The constants below are microseconds, fitted to an H100's times for ten routers.
struct Work {
  double tokens, million_logits, terms;
  double block_slices;
  double blocks_per_multiprocessor;
};

constexpr double row_kilobytes = 2e-3 * canonical::slice_columns;  // of one slice

// Bound by the bytes that reach registers: those of the busiest multiprocessor, and those of all.
double mma_microseconds(const Plan& plan, const PlanCase& which, const Work& work) {
  const double rows = plan.experts * which.weight_bytes / 2.0 + 1.08 * std::min<double>(plan.tokens, work.tokens);
  const double kilobytes = rows * work.block_slices * row_kilobytes;
  const double multiplying = 0.126 * work.terms * plan.tokens * plan.experts / 256;
  const double logits = 1.26 + std::ceil(work.blocks_per_multiprocessor) * (multiplying + 0.0039 * kilobytes) +
                        work.blocks_per_multiprocessor * 0.021 * kilobytes;
  if (plan.kernel == PlanKernel::mma) return logits + (which.routes ? 0.67 : 0.0);
  const bool slow_path = which.hidden > max_quick_hidden || which.experts > 512;
  return (slow_path ? 4 : 1) * logits + 0.45 + 24 * work.million_logits;
}

// A slice is bound by the warpgroups or by the L2, and a batch by memory.
double wgmma_microseconds(const Plan& plan, const PlanCase& which, const Work& work, const PlanGrid& grid) {
  // Clusters of four leave some multiprocessors idle.
  const double waves = std::ceil(work.blocks_per_multiprocessor * (plan.cluster == 4 ? 1.1 : 1.0) - 1e-6);
  const double tile = 1e-4 * plan.tokens * plan.experts;
  const double copied_rows = 1.0 * plan.tokens / grid.cluster_columns + work.terms * plan.experts / grid.cluster_rows;
  const double slice = std::max(work.terms * (0.156 + 0.372 * tile),
                                0.0135 * copied_rows * row_kilobytes * work.blocks_per_multiprocessor / waves);
  const bool blocks_overlap = work.block_slices * row_kilobytes * (plan.tokens + work.terms * plan.experts) <= 100;
  const double streaming = std::max(waves * work.block_slices * slice, 5.84e-7 * work.tokens * which.hidden);
  const double parts = plan.leaves_parts() ? 1.85 * part_lines(plan.split) * work.million_logits + 0.44 * tile : 0.0;
  const double relay = plan.relays ? waves * (0.7 + tile) : 0.0;
  const bool second_kernel = plan.leaves_parts() || (which.routes && !plan.gates);
  return 0.37 + 1.33 * (blocks_overlap ? 1 : waves) + streaming + parts + relay + (second_kernel ? 1.04 : 0.0) +
         (work.terms > 1 ? 1.8 : 0.0) + 0.005 * plan.cluster;
}

}  // namespace

double estimated_microseconds(const Plan& plan, const PlanCase& which, const PlanDevice& device) {
  const PlanGrid grid = grid_of(plan, which);
  const double tokens = static_cast<double>(which.tokens);
  const double blocks = static_cast<double>(grid.columns * grid.rows * plan.split);
  const int block_slices = canonical::parts / plan.split * canonical::slices_per_part(which.hidden);
  const Work work{.tokens = tokens,
                  .million_logits = 1e-6 * tokens * which.experts,
                  .terms = which.weight_bytes == 4 ? 3.0 : 1.0,
                  .block_slices = 1.0 * std::min(block_slices, canonical::slices(which.hidden)),
                  .blocks_per_multiprocessor = std::max(blocks, 1.0) / device.multiprocessors};
  const double gate = which.routes ? 0.4 + 4.3 * work.million_logits : 0.0;
  return gate + (plan.kernel == PlanKernel::wgmma ? wgmma_microseconds(plan, which, work, grid)
                                                  : mma_microseconds(plan, which, work));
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

Plan likeliest_plan(const PlanCase& which, const PlanDevice& device, std::optional<PlanKernel> kernel) {
  // A model's layers ask the same question one after another.
  thread_local std::optional<std::tuple<PlanCase, PlanDevice, std::optional<PlanKernel>>> last_question;
  thread_local Plan last_answer;
  const auto question = std::tuple(which, device, kernel);
  if (last_question != question) {
    const std::vector<Plan> ranked = ranked_plans(which, device);
    const auto best =
        std::find_if(ranked.begin(), ranked.end(), [&](const Plan& plan) { return kernel == plan.kernel; });
    last_answer = best != ranked.end() ? *best : ranked.front();
    last_question = question;
  }
  return last_answer;
}

int64_t rounded_batch_size(int64_t tokens) {
  const auto power = static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(tokens)));
  return tokens <= power / 4 * 3 ? power / 4 * 3 : power;
}

}  // namespace routerlab::kernels
