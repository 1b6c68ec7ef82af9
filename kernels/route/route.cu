// Turns a plan into launches. The scratch holds an fp32 weight's terms, then sums that blocks hand over, then parts or
// logits on their way to the gate.
#include "kernels/route/cores/core_logits.h"
#include "kernels/route/gate/gate_problem.h"
#include "kernels/route/order/bf16_terms.h"
#include "kernels/route/plan/tuning_table.h"
#include "kernels/route/planned_kernels.h"

namespace routerlab::kernels {
namespace {

bool has_terms(const RouterSpec& spec) { return spec.input_dtype == DType::bf16 && spec.weight_dtype == DType::fp32; }

size_t terms_bytes(const RouterSpec& spec) {
  const size_t bytes = size_t{2} * canonical::weight_terms * spec.experts * spec.hidden;
  return has_terms(spec) ? (bytes + 255) / 256 * 256 : 0;
}

size_t stored_terms_bytes(const RouterSpec& spec, const Plan& plan) {
  return plan.splits_terms() ? 0 : terms_bytes(spec);
}

size_t logits_bytes(const RouterSpec& spec, int64_t tokens) { return tokens * spec.experts * sizeof(float); }

// Nothing for the CUDA cores. It is the plan's kernel unless rows are not aligned.
std::optional<PlanKernel> kernel_for(const RouterView& router, const View& hidden, const Plan& plan) {
  if (!canonical::on_tensor_cores(router.spec.input_dtype, router.spec.weight_dtype)) return std::nullopt;
  if (plan.kernel == PlanKernel::fused || rows_aligned(router, hidden)) return plan.kernel;
  return has_terms(router.spec) ? PlanKernel::fused : PlanKernel::mma;
}

int64_t tokens_in_mailbox(const RouterSpec& spec) { return mailbox_bytes / token_parts_bytes(spec.experts); }

bool is_float_matrix(const View& view, int64_t rows, int64_t columns) {
  return is_float(view.dtype) && view.rows == rows && view.columns == columns;
}

RouteBuffers rows_of(RouteBuffers buffers, int64_t first, int64_t count) {
  for (View* view : {&buffers.hidden, &buffers.logits, &buffers.ids, &buffers.weights}) {
    if (*view) *view = view->slice(first, count);
  }
  if (buffers.tokens.token_ids != nullptr) buffers.tokens.token_ids += first;
  if (buffers.tokens.is_padding != nullptr) buffers.tokens.is_padding += first;
  return buffers;
}

PlanCase case_of(const RouterView& router, const RouteBuffers& buffers) {
  return plan_case(router.spec, buffers.hidden.rows, static_cast<bool>(buffers.ids));
}

// Of a wgmma plan.
RouteNeeds hand_over_needs(const PlanCase& which, const Plan& plan) {
  const PlanRuns runs = runs_of(plan, which, plan_device());
  const size_t blocks = runs.hands_over() ? runs.rows * grid_of(plan, which).columns : 0;
  return {(blocks * hand_over_words * sizeof(uint32_t) + 255) / 256 * 256, blocks * plan.sums_bytes()};
}

// For the launches after a call's first, which start when the kernels ahead of the call have ended.
RouterView settled(RouterView router) {
  router.may_change = false;
  return router;
}

// One launch for as many tokens as the mailbox holds.
cudaError_t by_fused(const RouterView& router, const RouteBuffers& buffers, const Plan& plan,
                     const LaunchOptions& options) {
  const int64_t step = tokens_in_mailbox(router.spec);
  cudaError_t status = cudaSuccess;
  for (int64_t first = 0; first < buffers.hidden.rows && status == cudaSuccess; first += step) {
    status = fused_route(router, rows_of(buffers, first, std::min(step, buffers.hidden.rows - first)), plan, options);
  }
  return status;
}

// Calls compute(logits), then the gate if ids are wanted.
template <class Compute>
cudaError_t then_gate(const RouterView& router, const RouteBuffers& buffers, void* scratch,
                      const LaunchOptions& options, Compute compute) {
  const int experts = router.spec.experts;
  const View logits =
      buffers.logits ? buffers.logits : View{scratch, DType::fp32, buffers.hidden.rows, experts, experts};
  const cudaError_t status = compute(logits);
  if (status != cudaSuccess || !buffers.ids) return status;
  return gate(settled(router), logits, buffers.tokens, buffers.ids, buffers.weights, options, !buffers.logits);
}

cudaError_t by_wgmma(const RouterView& given, const RouteBuffers& buffers, const Plan& plan,
                     const LaunchOptions& options) {
  const RouterSpec& spec = given.spec;
  const size_t terms = stored_terms_bytes(spec, plan);
  const RouterView router = terms > 0 ? settled(given) : given;
  View weight = router.weight;
  if (terms > 0) {
    weight = {buffers.scratch.data(), DType::bf16, canonical::weight_terms * spec.experts, spec.hidden, spec.hidden};
    if (const cudaError_t status = split_into_terms(given, weight, options); status != cudaSuccess) return status;
  }
  const std::span<std::byte> scratch = buffers.scratch.subspan(terms);
  PartSums parts(plan.leaves_parts() ? scratch.data() : nullptr, spec.experts);
  if (plan.gates) return wgmma_logits(router, weight, buffers, parts, plan, options);
  if (!plan.leaves_parts()) {
    const size_t handed_bytes = hand_over_needs(case_of(router, buffers), plan).scratch;
    return then_gate(router, buffers, scratch.data() + handed_bytes, options, [&](const View& logits) {
      const RouteBuffers own{
          .hidden = buffers.hidden, .logits = logits, .mailbox = buffers.mailbox, .scratch = scratch};
      return wgmma_logits(router, weight, own, parts, plan, options);
    });
  }
  parts.count = part_lines(plan.split);
  const cudaError_t status = wgmma_logits(router, weight, buffers, parts, plan, options);
  return status != cudaSuccess ? status : finish_parts(settled(router), parts, buffers, options);
}

// Of a call whose rule is a quick gate's.
RouteNeeds quick_needs(const RouterView& router, const RouteBuffers& buffers, const Plan& plan) {
  const RouterSpec& spec = router.spec;
  const int64_t tokens = buffers.hidden.rows;
  const size_t logits = buffers.logits || !buffers.ids ? 0 : logits_bytes(spec, tokens);
  const std::optional<PlanKernel> kernel = kernel_for(router, buffers.hidden, plan);
  if (kernel == PlanKernel::fused)
    return {.mailbox = std::min(tokens, tokens_in_mailbox(spec)) * token_parts_bytes(spec.experts)};
  if (kernel != PlanKernel::wgmma) return {.scratch = logits};
  const size_t for_gate = plan.leaves_parts() ? tokens * token_parts_bytes(spec.experts) : plan.gates ? 0 : logits;
  const RouteNeeds handed = hand_over_needs(case_of(router, buffers), plan);
  return {plan.relays ? relay_bytes(plan, case_of(router, buffers)) : handed.mailbox,
          stored_terms_bytes(spec, plan) + handed.scratch + for_gate};
}

cudaError_t quick_route(const RouterView& router, const RouteBuffers& buffers, const Plan& plan,
                        const LaunchOptions& options) {
  const std::optional<PlanKernel> kernel = kernel_for(router, buffers.hidden, plan);
  if (kernel == PlanKernel::fused) return by_fused(router, buffers, plan, options);
  if (kernel == PlanKernel::wgmma) return by_wgmma(router, buffers, plan, options);
  return then_gate(router, buffers, buffers.scratch.data(), options, [&](const View& logits) {
    return kernel ? mma_logits(router, buffers.hidden, logits, plan, options)
                  : core_logits(router, buffers.hidden, logits, options);
  });
}

// What comes ahead of the full gate: the same plan, for logits alone. Its own scratch comes first, then the logits.
struct LogitsCall {
  RouterView router;
  RouteBuffers buffers;
  Plan plan;

  LogitsCall(const RouterView& whole, const RouteBuffers& given, const Plan& chosen)
      : router{whole.spec, whole.weight, whole.bias},
        buffers{.hidden = given.hidden, .logits = given.logits, .mailbox = given.mailbox, .scratch = given.scratch},
        plan(chosen) {
    router.spec.rule = {};
    router.may_change = whole.may_change;
    plan.gates = false;
  }

  RouteNeeds needs() const { return quick_needs(router, buffers, plan); }
};

cudaError_t route_with_full_gate(const RouterView& router, const RouteBuffers& buffers, const Plan& plan,
                                 const LaunchOptions& options) {
  LogitsCall call(router, buffers, plan);
  return then_gate(router, buffers, buffers.scratch.data() + call.needs().scratch, options, [&](const View& logits) {
    call.buffers.logits = logits;
    return quick_route(call.router, call.buffers, call.plan, options);
  });
}

}  // namespace

bool can_route(const RouterView& router, const RouteBuffers& buffers) {
  const RouterSpec& spec = router.spec;
  const int64_t tokens = buffers.hidden.rows;
  if (spec.hidden < 1 || spec.hidden > max_hidden || spec.experts < 1 || spec.experts > max_experts || tokens < 0 ||
      tokens > max_batch_size || buffers.hidden.dtype != spec.input_dtype || router.weight.dtype != spec.weight_dtype) {
    return false;
  }
  if (tokens == 0) return true;
  const auto has_slots = [&](const View& view) {
    return view && view.rows == tokens && view.columns >= spec.rule.top_k;
  };
  const bool outputs_fit = buffers.ids ? has_slots(buffers.ids) && has_slots(buffers.weights) &&
                                             gate_takes(spec, buffers.tokens, buffers.ids, buffers.weights)
                                       : static_cast<bool>(buffers.logits);
  return outputs_fit && is_float_matrix(buffers.hidden, tokens, spec.hidden) &&
         is_float_matrix(router.weight, spec.experts, spec.hidden) &&
         (!buffers.logits || is_float_matrix(buffers.logits, tokens, spec.experts));
}

bool can_follow(const RouterView& router, const RouteBuffers& buffers, const Plan& plan) {
  return buffers.hidden.rows == 0 || !kernel_for(router, buffers.hidden, plan) ||
         (plan_exists(plan) && plan_fits(plan, case_of(router, buffers), plan_device()));
}

size_t route_workspace_bytes(const RouterSpec& spec, int64_t tokens) {
  // Ahead of the full gate, parts and their logits are there together.
  const size_t parts = std::min<size_t>(tokens * token_parts_bytes(spec.experts), max_parts_bytes);
  const size_t handed = std::min(parts, max_handed_bytes);
  return mailbox_bytes + terms_bytes(spec) +
         std::max(parts + parts / canonical::parts, handed + logits_bytes(spec, tokens));
}

RouteNeeds route_needs(const RouterView& router, const RouteBuffers& buffers, const Plan& plan) {
  if (!needs_full_gate(router.spec)) return quick_needs(router, buffers, plan);
  RouteNeeds needs = LogitsCall(router, buffers, plan).needs();
  if (!buffers.logits) needs.scratch += logits_bytes(router.spec, buffers.hidden.rows);
  return needs;
}

PlanDevice plan_device() {
  const DeviceTraits& traits = device_traits();
  return {traits.architecture, traits.multiprocessors, traits.has_clusters(), traits.has_wgmma};
}

Plan tuned_plan(const RouterView& router, const RouteBuffers& buffers) {
  return active_tuning_table().choose(case_of(router, buffers), plan_device());
}

cudaError_t route(const RouterView& router, const RouteBuffers& buffers, const Plan& plan,
                  const LaunchOptions& options) {
  if (device_traits().status != cudaSuccess) return device_traits().status;
  if (!can_route(router, buffers)) return cudaErrorInvalidValue;
  if (buffers.hidden.rows == 0) return cudaSuccess;
  if (!can_follow(router, buffers, plan)) return cudaErrorInvalidValue;
  if (!route_needs(router, buffers, plan).are_met_by(buffers)) return cudaErrorInvalidValue;
  return needs_full_gate(router.spec) ? route_with_full_gate(router, buffers, plan, options)
                                      : quick_route(router, buffers, plan, options);
}

}  // namespace routerlab::kernels
