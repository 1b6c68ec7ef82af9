#include "kernels/route/plan/plan.h"

#include <algorithm>
#include <array>

#include "kernels/route/order/canonical_order.h"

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
    plans.push_back({PlanKernel::wgmma, 192, 128, 1, cluster});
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

size_t relay_bytes(const Plan& plan, const PlanCase& which) {
  const PlanGrid grid = grid_of(plan, which);
  return grid.columns * grid.rows * plan.experts * plan.tokens * sizeof(float);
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
