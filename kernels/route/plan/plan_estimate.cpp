#include "kernels/route/plan/plan_estimate.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <tuple>

#include "kernels/route/order/canonical_order.h"

namespace routerlab::kernels {
namespace {

// The constants below are microseconds, fitted to an H100's routes for 16 shapes at 18 batch sizes. They are to rank
// plans, so they leave out what all plans pay alike, such as reading the hidden states from memory.
struct Work {
  PlanGrid grid;
  PlanRuns runs;
  double tokens, million_logits, terms;
  double block_slices;
  double blocks_per_multiprocessor;
};

constexpr double row_kilobytes = 2e-3 * canonical::slice_columns;  // of one slice

// Two limits that are close add up to more than either.
double slower_of(double a, double b) { return std::sqrt(std::hypot(a * a, b * b)); }

// Bound by the bytes that reach registers: those of the busiest multiprocessor, and those of all.
double mma_microseconds(const Plan& plan, const PlanCase& which, const Work& work) {
  const double rows = plan.experts * which.weight_bytes / 2.0 + 1.08 * std::min<double>(plan.tokens, work.tokens);
  const double kilobytes = rows * work.block_slices * row_kilobytes;
  const double multiplying = 0.112 * work.terms * plan.tokens * plan.experts / 256;
  const double logits = 1.49 + std::ceil(work.blocks_per_multiprocessor) * (multiplying + 0.0087 * kilobytes) +
                        work.blocks_per_multiprocessor * 0.0128 * kilobytes;
  if (plan.kernel == PlanKernel::mma) return logits + (which.routes ? 0.9 : 0.0);
  const bool slow_path = which.hidden > max_quick_hidden || which.experts > 512;
  return (slow_path ? 4 : 1) * logits + 0.52 + 30 * work.million_logits;
}

bool splits_terms(const Plan& plan, const Work& work) { return work.terms > 1 && plan.splits_terms(); }

double weight_rows(const Plan& plan, const Work& work) {
  return plan.experts * (splits_terms(plan, work) ? 2 : work.terms);
}

// Bound by the bytes that pass through shared memory, at a clock that drops under load, or by the L2. That serves
// weights more cheaply than hidden states, since many blocks ask for the same ones at once.
double slice_microseconds(const Plan& plan, const Work& work, double busy_share) {
  const double token_groups = plan.tokens / 64.0;
  const bool is_halved = plan.experts > 128 || (plan.experts == 128 && plan.tokens < 128 && !plan.relays);
  const double chains = (plan.tokens < 128 ? 1 : 2) * (is_halved ? 2 : 1);
  const double lone_warpgroup = chains == 1 && !plan.relays ? 1 : 0;
  const double weights = weight_rows(plan, work);
  const double shared_rows = plan.tokens + weights + work.terms * (64 * chains + token_groups * plan.experts);
  const double multiplying = splits_terms(plan, work)
                                 ? 0.567 * token_groups + 0.191 * lone_warpgroup
                                 : 0.00294 * shared_rows * row_kilobytes + 0.0615 * lone_warpgroup * work.terms;
  const double serving = 0.0146 * plan.tokens / work.grid.cluster_columns + 0.0078 * weights / work.grid.cluster_rows;
  return slower_of(multiplying * (1 + 2.76e-5 * busy_share * plan.tokens * plan.experts),
                   row_kilobytes * (serving * busy_share + 0.00184 * (plan.tokens + weights)));
}

double wgmma_microseconds(const Plan& plan, const PlanCase& which, const Work& work) {
  // Clusters of four leave some multiprocessors idle.
  const double waves = std::ceil(work.blocks_per_multiprocessor * (plan.cluster == 4 ? 1.1 : 1.0) - 1e-6);
  const double busy_share = work.blocks_per_multiprocessor / waves;
  const double tile = 1e-4 * plan.tokens * plan.experts;
  const double streaming = slower_of(waves * work.block_slices * slice_microseconds(plan, work, busy_share),
                                     3.36e-7 * which.hidden * which.experts * which.weight_bytes);

  const bool blocks_overlap = work.block_slices * row_kilobytes * (plan.tokens + weight_rows(plan, work)) <= 100;
  const double clusters = plan.cluster == 4 ? 0.46 * tile * waves : plan.cluster == 2 ? 0.37 : 0.0;
  const double terms = work.terms > 1 && !plan.splits_terms() ? 1.94 : 0.0;
  const double start = 0.23 + 1.04 * (blocks_overlap ? 1 : waves) + 0.27 * busy_share + clusters + terms;

  const double passing = plan.relays ? waves * (0.85 + 0.83 * tile) : work.runs.hands_over() ? 1.58 * tile : 0.0;
  const double block_tiles = waves * std::max(1.0, 1.0 * work.runs.parts / canonical::parts);
  double end = (which.routes ? 1.0 : 0.0) + (plan.gates ? 2.46 * waves : 2.84 * tile * block_tiles);
  if (plan.leaves_parts())
    end = 1.0 + 2.03 * part_lines(plan.split) * work.million_logits + 0.7 * tile + 5.2e-4 * work.tokens;
  return start + streaming + passing + end;
}

}  // namespace

double estimated_microseconds(const Plan& plan, const PlanCase& which, const PlanDevice& device) {
  const PlanGrid grid = grid_of(plan, which);
  const PlanRuns runs = runs_of(plan, which, device);
  const double tokens = static_cast<double>(which.tokens);
  const double blocks = static_cast<double>(grid.columns * runs.rows * plan.split);
  const int tile_slices = std::min(canonical::parts / plan.split * canonical::slices_per_part(which.hidden),
                                   canonical::slices(which.hidden));
  const Work work{.grid = grid,
                  .runs = runs,
                  .tokens = tokens,
                  .million_logits = 1e-6 * tokens * which.experts,
                  .terms = which.weight_bytes == 4 ? 3.0 : 1.0,
                  .block_slices = 1.0 * tile_slices * runs.parts / canonical::parts,
                  .blocks_per_multiprocessor = std::max(blocks, 1.0) / device.multiprocessors};
  return plan.kernel == PlanKernel::wgmma ? wgmma_microseconds(plan, which, work) : mma_microseconds(plan, which, work);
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
  const int64_t step = power <= 256 ? std::max<int64_t>(power / 4, 1) : std::max<int64_t>(power / 16, 64);
  return (std::max<int64_t>(tokens, 1) + step - 1) / step * step;
}

}  // namespace routerlab::kernels
