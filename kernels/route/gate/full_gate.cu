// The gate for the rules that the quick gates lack. A block of one warp takes a token.
#include "kernels/common/elements.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/common/ptx.cuh"
#include "kernels/route/gate/full_gate.h"
#include "kernels/route/gate/gate_problem.h"

namespace routerlab::kernels {
namespace {

struct WarpLanes {
  template <class Work>
  static __device__ __forceinline__ void each(int count, Work work) {
    __syncwarp();
    for (int i = threadIdx.x; i < count; i += 32) work(i);
    __syncwarp();
  }

  template <class Key>
  static __device__ __forceinline__ uint32_t largest(int count, Key key) {
    uint32_t own = 0;
    for (int i = threadIdx.x; i < count; i += 32) own = max(own, key(i));
    return __reduce_max_sync(ptx::all_lanes, own);
  }

  template <class Term>
  static __device__ __forceinline__ float sum(int count, Term term) {
    float own = 0;
    for (int i = threadIdx.x; i < count; i += 32) own += term(i);
    for (int distance = 1; distance < 32; distance *= 2) own += __shfl_xor_sync(ptx::all_lanes, own, distance);
    return own;
  }
};

struct FullGateProblem {
  RouterView router;
  TokenInputs tokens;
  View logits, ids, weights;
};

__global__ void __launch_bounds__(32) full_gate_kernel(const __grid_constant__ FullGateProblem problem) {
  __shared__ FullGateMemory memory;
  if (problem.router.may_change) ptx::wait_for_producer();
  ptx::launch_dependents();
  ptx::wait_for_producer();
  const int64_t token = blockIdx.x;
  const View& logits = problem.logits;
  const int experts = problem.router.spec.experts;
  if (logits.dtype == DType::fp32) {
    WarpLanes::each(experts, [&](int e) { memory.values[e] = __ldcg(logits.row<float>(token) + e); });
  } else {
    WarpLanes::each(experts, [&](int e) {
      memory.values[e] = widen_element(__ldcg(logits.row<uint16_t>(token) + e), logits.dtype);
    });
  }
  FullGate<WarpLanes>(problem.router, memory)
      .route(problem.tokens, token, problem.ids.row<int32_t>(token), problem.weights.row<float>(token));
}

}  // namespace

cudaError_t launch_full_gate(const RouterView& router, const View& logits, const TokenInputs& tokens, const View& ids,
                             const View& weights, const LaunchOptions& options) {
  return launch(full_gate_kernel, {.grid = dim3(logits.rows)}, options,
                FullGateProblem{router, tokens, logits, ids, weights});
}

}  // namespace routerlab::kernels
