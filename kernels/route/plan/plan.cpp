#include "kernels/route/plan/plan.h"

#include <algorithm>
#include <array>

namespace routerlab::kernels {
namespace {

using Tile = std::pair<int, int>;

constexpr int max_grid_rows = 65535;
constexpr int static_shared_bytes = 48 * 1024;

std::vector<Plan> list_plans() {
  std::vector<Plan> plans;
  for (const auto& [experts, tokens] : {Tile{2, 1}, {4, 2}, {4, 4}, {16, 8}}) {
    plans.push_back({PlanKernel::mma, experts, tokens, 1});
  }
  for (const auto& [experts, tokens] : {Tile{16, 8}, {16, 16}, {16, 32}, {32, 8}, {32, 16}}) {
    plans.push_back({PlanKernel::mma, experts, tokens});
    plans.push_back({PlanKernel::fused, experts, tokens});
  }
  for (const int cluster : {1, 2, 4}) {
    for (const auto& [experts, tokens] :
         {Tile{16, 64}, {32, 64}, {64, 64}, {96, 64}, {128, 64}, {64, 128}, {96, 128}, {128, 128}}) {
      for (const int split : {1, 2, 4, 8}) plans.push_back({PlanKernel::wgmma, experts, tokens, split, cluster});
    }
    for (const auto& [experts, tokens] : {Tile{64, 48},
                                          {112, 64},
                                          {64, 80},
                                          {64, 96},
                                          {64, 112},
                                          {128, 80},
                                          {128, 96},
                                          {128, 112},
                                          {80, 128},
                                          {112, 128},
                                          {192, 128}})
      plans.push_back({PlanKernel::wgmma, experts, tokens, 1, cluster});
    for (const int experts : {32, 64, 128}) plans.push_back({PlanKernel::wgmma, experts, 64, 1, cluster, true});
    for (const int experts : {32, 64, 96, 128})
      plans.push_back({PlanKernel::wgmma, experts, 64, 2, cluster, false, true});
  }
  return plans;
}

}  // namespace

const std::vector<Plan>& all_plans() {
  static const std::vector<Plan> plans = list_plans();
  return plans;
}

bool plan_exists(const Plan& plan) {
  return std::find(all_plans().begin(), all_plans().end(), plan) != all_plans().end();
}

bool plan_fits(const Plan& plan, const PlanCase& which, const PlanDevice& device) {
  if (plan.kernel == PlanKernel::wgmma) {
    const bool parts_fit = plan.relays
                               ? relay_bytes(plan, which) <= mailbox_bytes
                               : plan.split == 1 || which.tokens * token_parts_bytes(which.experts) <= max_parts_bytes;
    return device.has_wgmma && parts_fit && (plan.cluster < 4 || which.experts > plan.experts) &&
           (!plan.gates || (which.routes && which.experts <= plan.experts));
  }
  if (plan.split == 1) {
    const int part_floats = (canonical::slices_per_part(which.hidden) + 3) / 4 * 4;
    return which.weight_bytes == 2 &&
           4 * plan.experts * plan.tokens * canonical::parts * part_floats <= static_shared_bytes;
  }
  const bool registers_fit = which.weight_bytes == 2 || plan.experts <= 16;
  const bool clusters_fit =
      device.has_clusters && which.hidden <= max_quick_hidden && which.tokens <= int64_t{max_grid_rows} * plan.tokens;
  return registers_fit && (plan.kernel == PlanKernel::fused || clusters_fit);
}

PlanGrid grid_of(const Plan& plan, const PlanCase& which) {
  PlanGrid grid{(which.experts + plan.experts - 1) / plan.experts, (which.tokens + plan.tokens - 1) / plan.tokens};
  if (plan.cluster == 1) return grid;
  // A pair shares hidden states if it can, since the L2 may have lost them before a second block asks. Four share both.
  const bool shares_hidden = plan.cluster == 4 || grid.columns % 2 == 0;
  grid.cluster_columns = shares_hidden ? 2 : 1;
  grid.cluster_rows = plan.cluster / grid.cluster_columns;
  grid.columns += grid.columns % grid.cluster_columns;
  grid.rows += grid.rows % grid.cluster_rows;
  return grid;
}

PlanRuns runs_of(const Plan& plan, const PlanCase& which, const PlanDevice& device) {
  const PlanGrid grid = grid_of(plan, which);
  const int64_t most_runs = device.multiprocessors / (grid.columns * grid.cluster_rows);
  // How many clusters of four fit depends on the card.
  if (plan.tokens < 128 || plan.split > 1 || plan.cluster > 2 || most_runs == 0) return {grid.rows, canonical::parts};

  const int64_t all_parts = grid.rows / grid.cluster_rows * canonical::parts;
  const auto runs_with = [&](int64_t parts) {
    return PlanRuns{(all_parts + parts - 1) / parts * grid.cluster_rows, static_cast<int>(parts)};
  };
  // A block can hold two parts back until the sum of those before them comes. With shorter runs it would wait.
  const PlanRuns even = runs_with(std::max<int64_t>((all_parts + most_runs - 1) / most_runs, canonical::parts - 2));
  const PlanRuns whole = runs_with((even.parts + canonical::parts - 1) / canonical::parts * canonical::parts);
  const int saved_slices = (whole.parts - even.parts) * canonical::slices_per_part(which.hidden);
  const size_t handed_bytes = even.rows * grid.columns * plan.sums_bytes();
  const bool has_room = handed_bytes <= std::min(max_handed_bytes, which.tokens * token_parts_bytes(which.experts));
  return plan.experts <= 128 && saved_slices * (which.weight_bytes - 1) >= 7 && has_room ? even : whole;
}

size_t relay_bytes(const Plan& plan, const PlanCase& which) {
  const PlanGrid grid = grid_of(plan, which);
  return grid.columns * grid.rows * plan.sums_bytes();
}

std::string plan_name(const Plan& plan) {
  constexpr std::array kernel_names = {"mma-", "fused-", "wgmma-"};
  std::string name =
      kernel_names[static_cast<int>(plan.kernel)] + std::to_string(plan.experts) + "x" + std::to_string(plan.tokens);
  if (plan.kernel != PlanKernel::fused && plan.split > 1)
    name += plan.relays ? "-relay" : "-split" + std::to_string(plan.split);
  if (plan.cluster > 1) name += "-cluster" + std::to_string(plan.cluster);
  if (plan.gates) name += "-gates";
  return name;
}

std::optional<Plan> find_plan(std::string_view name) {
  for (const Plan& plan : all_plans()) {
    if (plan_name(plan) == name) return plan;
  }
  return std::nullopt;
}

}  // namespace routerlab::kernels
