// Turns a prologue's plan into launches.
#include "kernels/prologue/fused_prologue.h"

namespace routerlab::kernels {
namespace {

bool has_own_align_launch(const Prologue& prologue, const ProloguePlan& plan) {
  return prologue.aligns() && !(plan.is_fused && fuses_tables(prologue));
}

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
  const Plan fused{PlanKernel::fused, tokens <= 16 ? 16 : 32, tokens <= 8 ? 8 : 16};
  const bool has_more = prologue.normalizes() || fuses_tables(prologue);
  if (tokens <= 32 && has_more && can_fuse(prologue, fused)) return {fused, true};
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

  cudaError_t status = cudaSuccess;
  if (plan.is_fused) {
    status = fused_prologue(prologue, plan.route, options);
  } else {
    if (prologue.normalizes()) status = norm(prologue.norm, options);
    if (status == cudaSuccess) status = route(prologue.router, buffers, plan.route, options);
  }
  if (status != cudaSuccess || !has_own_align_launch(prologue, plan)) return status;
  return align(prologue.alignment, buffers.ids, prologue.tables, buffers.scratch.data(), options);
}

}  // namespace routerlab::kernels
