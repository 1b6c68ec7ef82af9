// Turns a prologue's plan into launches.
#include "kernels/prologue/fused_prologue.h"

namespace routerlab::kernels {
namespace {

bool takes(const Prologue& prologue) {
  const RouteBuffers& buffers = prologue.route;
  const RouterSpec& spec = prologue.router.spec;
  const View& x = prologue.norm.x;
  const bool feeds_router = x.data == buffers.hidden.data && x.dtype == buffers.hidden.dtype &&
                            x.stride == buffers.hidden.stride && x.rows == buffers.hidden.rows &&
                            x.columns == buffers.hidden.columns;
  const bool has_all_ids = buffers.ids.rows == buffers.hidden.rows && buffers.ids.columns == spec.rule.top_k;
  return can_route(prologue.router, buffers) &&
         (!prologue.normalizes() || (can_normalize(prologue.norm) && feeds_router)) &&
         (!prologue.aligns() || (has_all_ids && can_align(prologue.alignment, buffers.ids, prologue.tables)));
}

}  // namespace

ProloguePlan tuned_plan(const Prologue& prologue) {
  const int64_t tokens = prologue.route.hidden.rows;
  const Plan fused{PlanKernel::fused, 32, tokens <= 8 ? 8 : 16};
  // Beyond this, wgmma gains more than the tables' own launch costs.
  constexpr int64_t most_products = 64'000'000;
  const RouterSpec& spec = prologue.router.spec;
  if (tokens * spec.experts * spec.hidden <= most_products && can_fuse(prologue, fused)) return {fused, true};
  return {tuned_plan(prologue.router, prologue.route)};
}

bool plan_fits(const ProloguePlan& plan, const Prologue& prologue) {
  if (plan.is_fused) return can_fuse(prologue, plan.route);
  return can_follow(prologue.router, prologue.route, plan.route);
}

RouteNeeds prologue_needs(const Prologue& prologue, const ProloguePlan& plan) {
  RouteNeeds needs = route_needs(prologue.router, prologue.route, plan.route);
  if (plan.is_fused) needs.mailbox += id_mail_bytes;
  const View& ids = prologue.route.ids;
  if (prologue.aligns() && ids.rows * ids.columns > one_launch_pairs)
    needs.scratch = std::max(needs.scratch, align_workspace_bytes(prologue.alignment.experts));
  return needs;
}

cudaError_t prologue(const Prologue& prologue, const ProloguePlan& plan, const LaunchOptions& options) {
  if (device_traits().status != cudaSuccess) return device_traits().status;
  if (!takes(prologue) || !plan_fits(plan, prologue)) return cudaErrorInvalidValue;
  const RouteBuffers& buffers = prologue.route;
  if (!prologue_needs(prologue, plan).are_met_by(buffers)) return cudaErrorInvalidValue;

  const bool has_norm_launch = prologue.normalizes() && !(plan.is_fused && fuses_norm(prologue));
  const bool has_align_launch = prologue.aligns() && !(plan.is_fused && fuses_tables(prologue));
  // The first launch lets the next in only after its wait.
  const bool may_change =
      prologue.router.may_change || prologue.norm.gain_may_change || prologue.alignment.map_may_change;
  Prologue steps = prologue;
  steps.norm.gain_may_change = may_change;
  // A launch ends only when its prefetches have, so the norm takes no more than memory delivers in its own time.
  constexpr int64_t prefetched_bytes = 1280 << 10;
  const View& weight = prologue.router.weight;
  const int64_t row_bytes = prologue.router.spec.hidden * size_of(weight.dtype);
  steps.norm.read_next = weight.slice(0, std::min<int64_t>(weight.rows, prefetched_bytes / row_bytes));
  steps.router.may_change = may_change && !has_norm_launch;
  steps.alignment.map_may_change = may_change && buffers.hidden.rows == 0;

  cudaError_t status = has_norm_launch ? norm(steps.norm, options) : cudaSuccess;
  if (status != cudaSuccess) return status;
  status =
      plan.is_fused ? fused_prologue(steps, plan.route, options) : route(steps.router, buffers, plan.route, options);
  if (status != cudaSuccess || !has_align_launch) return status;
  return align(steps.alignment, buffers.ids, steps.tables, buffers.scratch.data(), options);
}

}  // namespace routerlab::kernels
