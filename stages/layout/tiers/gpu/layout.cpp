#include "kernels/layout/layout.h"

#include "core/support/error.h"
#include "kernels/layout/exchange.h"
#include "runtime/plugins/built_in.h"
#include "stages/layout/tiers/layout_tier.h"

namespace routerlab {
namespace {

kernels::LaunchOptions options_of(const rl_layout_batch& batch) {
  return {static_cast<cudaStream_t>(batch.stream), batch.pdl != 0};
}

const char* failure_of(cudaError_t status) { return status == cudaSuccess ? nullptr : cudaGetErrorString(status); }

}  // namespace

void describe_gpu_layout(rl_layout_tier& tier) {
  TierParameters parameters(gpu_layout_name, tier.parameters);
  const intptr_t direct_pairs = parameters.take_integer("direct_pairs").value_or(kernels::usual_direct_pairs);
  parameters.require_all_taken();
  if (direct_pairs > kernels::max_direct_pairs)
    throw bad_input("direct_pairs is {}: give at most {}", direct_pairs, kernels::max_direct_pairs);
  tier.context = reinterpret_cast<void*>(direct_pairs);
  tier.workspace_bytes = [](void* /*context*/, const rl_layout_batch* batch) {
    return kernels::layout_workspace_bytes(placement_of(*batch));
  };
  tier.layout = [](void* context, rl_layout_batch* batch) {
    return failure_of(kernels::layout(placement_of(*batch), batch->rank, view_of(batch->ids), view_of(batch->weights),
                                      tables_of(*batch), batch->workspace, options_of(*batch),
                                      static_cast<int>(reinterpret_cast<intptr_t>(context))));
  };
  tier.dispatch = [](void* /*context*/, rl_layout_batch* batch) {
    return failure_of(kernels::dispatch(view_of(batch->hidden), batch->ranks, tables_of(*batch), view_of(batch->packed),
                                        static_cast<int32_t*>(batch->packed_tokens.data), options_of(*batch)));
  };
  tier.combine = [](void* /*context*/, rl_layout_batch* batch) {
    return failure_of(kernels::combine(view_of(batch->expert_rows), tables_of(*batch).scatter, view_of(batch->weights),
                                       view_of(batch->combined), options_of(*batch)));
  };
}

}  // namespace routerlab
