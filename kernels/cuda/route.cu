// Turns a plan into launches, and shares the workspace out between them: the mailbox, then an fp32 weight's terms,
// then parts or logits on their way to the gate.
#include "kernels/common/bf16_terms.h"
#include "kernels/common/tuning_table.h"
#include "kernels/cuda/core_logits.h"
#include "kernels/cuda/gate_problem.h"
#include "kernels/cuda/planned_kernels.h"

namespace routerlab::kernels {
namespace {

bool has_terms(const RouterSpec& spec) { return spec.input_dtype == DType::bf16 && spec.weight_dtype == DType::fp32; }

size_t terms_bytes(const RouterSpec& spec) {
  const size_t bytes = size_t{2} * canonical::weight_terms * spec.experts * spec.hidden;
  return has_terms(spec) ? (bytes + 255) / 256 * 256 : 0;
}

void* scratch(const RouterSpec& spec, const RouteBuffers& buffers) {
  return static_cast<std::byte*>(buffers.workspace) + route_mailbox_bytes + terms_bytes(spec);
}

bool is_float_matrix(const View& view, int64_t rows, int64_t columns) {
  return is_float(view.dtype) && view.rows == rows && view.columns == columns;
}

bool takes(const RouterView& router, const RouteBuffers& buffers) {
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
         (!buffers.logits || is_float_matrix(buffers.logits, tokens, spec.experts)) && buffers.workspace != nullptr &&
         reinterpret_cast<uintptr_t>(buffers.workspace) % 16 == 0 &&
         buffers.workspace_bytes >= route_workspace_bytes(spec, tokens);
}

RouteBuffers rows_of(RouteBuffers buffers, int64_t first, int64_t count) {
  for (View* view : {&buffers.hidden, &buffers.logits, &buffers.ids, &buffers.weights}) {
    if (*view) *view = view->slice(first, count);
  }
  if (buffers.tokens.token_ids != nullptr) buffers.tokens.token_ids += first;
  if (buffers.tokens.is_padding != nullptr) buffers.tokens.is_padding += first;
  return buffers;
}

// One launch for as many tokens as the mailbox holds.
cudaError_t by_fused(const RouterView& router, const RouteBuffers& buffers, const Plan& plan,
                     const LaunchOptions& options) {
  const int64_t step = mailbox_bytes / token_parts_bytes(router.spec.experts);
  cudaError_t status = cudaSuccess;
  for (int64_t first = 0; first < buffers.hidden.rows && status == cudaSuccess; first += step) {
    status = fused_route(router, rows_of(buffers, first, std::min(step, buffers.hidden.rows - first)), plan, options);
  }
  return status;
}

// Calls compute(logits), then the gate if ids are wanted.
template <class Compute>
cudaError_t then_gate(const RouterView& router, const RouteBuffers& buffers, const LaunchOptions& options,
                      Compute compute) {
  const int experts = router.spec.experts;
  const View logits = buffers.logits
                          ? buffers.logits
                          : View{scratch(router.spec, buffers), DType::fp32, buffers.hidden.rows, experts, experts};
  const cudaError_t status = compute(logits);
  if (status != cudaSuccess || !buffers.ids) return status;
  return gate(router, logits, buffers.tokens, buffers.ids, buffers.weights, options);
}

cudaError_t by_wgmma(const RouterView& router, const RouteBuffers& buffers, const Plan& plan,
                     const LaunchOptions& options) {
  const RouterSpec& spec = router.spec;
  View weight = router.weight;
  if (has_terms(spec)) {
    weight = {static_cast<std::byte*>(buffers.workspace) + route_mailbox_bytes, DType::bf16,
              canonical::weight_terms * spec.experts, spec.hidden, spec.hidden};
    if (const cudaError_t status = split_into_terms(router.weight, weight, options); status != cudaSuccess)
      return status;
  }
  PartSums parts(plan.leaves_parts() ? scratch(spec, buffers) : nullptr, spec.experts);
  if (plan.gates) return wgmma_logits(router, weight, buffers, parts, plan, options);
  if (!plan.leaves_parts()) {
    return then_gate(router, buffers, options, [&](const View& logits) {
      return wgmma_logits(router, weight, {.hidden = buffers.hidden, .logits = logits, .workspace = buffers.workspace},
                          parts, plan, options);
    });
  }
  parts.count = part_lines(plan.split);
  const cudaError_t status = wgmma_logits(router, weight, buffers, parts, plan, options);
  return status != cudaSuccess ? status : finish_parts(router, parts, buffers, options);
}

PlanCase case_of(const RouterView& router, const RouteBuffers& buffers) {
  return plan_case(router.spec, buffers.hidden.rows, static_cast<bool>(buffers.ids));
}

}  // namespace

size_t route_workspace_bytes(const RouterSpec& spec, int64_t tokens) {
  const size_t parts = std::min<size_t>(tokens * token_parts_bytes(spec.experts), max_parts_bytes);
  return route_mailbox_bytes + terms_bytes(spec) + std::max(parts, tokens * spec.experts * sizeof(float));
}

PlanDevice plan_device() {
  const DeviceTraits& traits = device_traits();
  return {traits.architecture, traits.multiprocessors, traits.has_clusters(), traits.has_wgmma};
}

cudaError_t route(const RouterView& router, const RouteBuffers& buffers, const LaunchOptions& options) {
  if (device_traits().status != cudaSuccess) return device_traits().status;
  const TuningTable& table = active_tuning_table();
  if (!takes(router, buffers) || !table.error().empty()) return cudaErrorInvalidValue;
  return route(router, buffers, table.choose(case_of(router, buffers), plan_device()), options);
}

cudaError_t route(const RouterView& router, const RouteBuffers& buffers, const Plan& plan,
                  const LaunchOptions& options) {
  const RouterSpec& spec = router.spec;
  if (device_traits().status != cudaSuccess) return device_traits().status;
  if (!takes(router, buffers)) return cudaErrorInvalidValue;
  if (buffers.hidden.rows == 0) return cudaSuccess;
  if (!canonical::on_tensor_cores(spec.input_dtype, spec.weight_dtype)) {
    return then_gate(router, buffers, options,
                     [&](const View& logits) { return core_logits(router, buffers.hidden, logits, options); });
  }
  if (!plan_exists(plan) || !plan_fits(plan, case_of(router, buffers), plan_device())) return cudaErrorInvalidValue;
  const bool aligned = rows_aligned(router, buffers.hidden);
  if (plan.kernel == PlanKernel::fused || (!aligned && has_terms(spec)))
    return by_fused(router, buffers, plan, options);
  if (plan.kernel == PlanKernel::wgmma && aligned) return by_wgmma(router, buffers, plan, options);
  return then_gate(router, buffers, options,
                   [&](const View& logits) { return mma_logits(router, buffers.hidden, logits, plan, options); });
}

}  // namespace routerlab::kernels
