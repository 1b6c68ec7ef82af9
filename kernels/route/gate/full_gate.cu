// The gate for the rules that the quick gates lack. A block of one warp takes a token.
#include "kernels/common/elements.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/common/ptx.cuh"
#include "kernels/route/gate/full_gate.h"
#include "kernels/route/gate/gate_problem.h"

namespace routerlab::kernels {
namespace {

class WarpLanes {
 public:
  template <class Work>
  static __device__ __forceinline__ void each(int count, Work work) {
    __syncwarp();
#pragma unroll 1
    for (int i = threadIdx.x; i < count; i += 32) work(i);
    __syncwarp();
  }

  template <class Element, class Value>
  static __device__ __forceinline__ void fill(Element* array, int count, Value value) {
    __syncwarp();
    in_batches(count, value, [&](int i, Element element) { array[i] = element; });
    __syncwarp();
  }

  template <class Key>
  static __device__ __forceinline__ uint32_t largest(int count, Key key) {
    uint32_t own = 0;
    in_batches(count, key, [&](int /*i*/, uint32_t next) { own = max(own, next); });
    return __reduce_max_sync(ptx::all_lanes, own);
  }

  static __device__ __forceinline__ int first_largest(const uint32_t* keys, int count) {
    uint32_t own = 0, place = threadIdx.x;
    in_batches(
        count, [&](int i) { return keys[i]; },
        [&](int i, uint32_t key) {
          place = key > own ? i : place;
          own = max(own, key);
        });
    return __reduce_min_sync(ptx::all_lanes, own == __reduce_max_sync(ptx::all_lanes, own) ? place : ~0U);
  }

  template <class Term>
  static __device__ __forceinline__ float sum(int count, Term term) {
    float own = 0;
    in_batches(count, term, [&](int /*i*/, float next) { own += next; });
    for (int distance = 1; distance < 32; distance *= 2) own += __shfl_xor_sync(ptx::all_lanes, own, distance);
    return own;
  }

 private:
  // Calls use(i, value(i)) for the lane's indices in turn. A lone warp waits out every load and every chain of
  // arithmetic, so several values are worked out side by side.
  template <class Value, class Use>
  static __device__ __forceinline__ void in_batches(int count, Value value, Use use) {
    constexpr int batch = 8;
    int first = threadIdx.x;
#pragma unroll 1
    for (int left = count / (32 * batch); left > 0; --left, first += 32 * batch) take<batch>(first, value, use);
    if ((count & 16 * batch) != 0) {
      take<batch / 2>(first, value, use);
      first += 16 * batch;
    }
#pragma unroll 1
    for (; first < count; first += 32) use(first, value(first));
  }

  template <int Count, class Value, class Use>
  static __device__ __forceinline__ void take(int first, Value value, Use use) {
    decltype(value(0)) values[Count];
#pragma unroll
    for (int j = 0; j < Count; ++j) values[j] = value(first + 32 * j);
#pragma unroll
    for (int j = 0; j < Count; ++j) use(first + 32 * j, values[j]);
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
    WarpLanes::fill(memory.values, experts, [&](int e) { return __ldcg(logits.row<float>(token) + e); });
  } else {
    WarpLanes::fill(memory.values, experts,
                    [&](int e) { return widen_element(__ldcg(logits.row<uint16_t>(token) + e), logits.dtype); });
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
