// A warp gates a token. While there are multiprocessors to spare, a whole block first shares out that token's scores,
// one expert a thread, since one warp would spend longer on them than on the choice.
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/gate.h"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/warp_gate.cuh"

namespace routerlab::kernels {
namespace {

struct GateProblem {
  GateRule rule;
  TokenInputs tokens;
  const std::byte* logits;
  int32_t* ids;
  float* weights;
  int64_t logits_stride_bytes, ids_stride, weights_stride;
  DType logits_dtype;
  int rows;

  __device__ __forceinline__ bool is_padding(int token) const {
    return tokens.is_padding != nullptr && tokens.is_padding[token] != 0;
  }

  __device__ __forceinline__ float selection_bias(int expert) const {
    return rule.selection_bias != nullptr && expert < rule.experts ? rule.selection_bias[expert] : 0.0F;
  }

  __device__ __forceinline__ void store(int token, Slot slot, bool routed) const {
    const int lane = threadIdx.x % 32;
    if (lane < rule.top_k) {
      ids[token * ids_stride + lane] = routed ? slot.expert : no_expert;
      weights[token * weights_stride + lane] = routed ? slot.weight : 0.0F;
    }
  }
};

template <int PerLane>
constexpr int block_warps = PerLane <= 16 ? 4 : 2;  // within 48 KB of shared memory

template <GateKind Kind, int PerLane>
__global__ void __launch_bounds__(32 * block_warps<PerLane>)
    gate_warp_kernel(const __grid_constant__ GateProblem problem) {
  __shared__ GateScratch<PerLane> scratch[block_warps<PerLane>];
  ptx::launch_dependents();
  const GateRule& rule = problem.rule;
  const int lane = threadIdx.x % 32;
  const int token = blockIdx.x * block_warps<PerLane> + threadIdx.x / 32;
  const std::byte* row = problem.logits + token * problem.logits_stride_bytes;
  float selection_bias[PerLane] = {};
  if constexpr (Kind != GateKind::top_logits) {
#pragma unroll
    for (int j = 0; j < PerLane; ++j) selection_bias[j] = problem.selection_bias(32 * j + lane);
  }
  ptx::wait_for_producer();
  if (token >= problem.rows) return;

  const bool narrow = problem.logits_dtype != DType::fp32;
  float logits[PerLane];
  // One branch for all the loads, so that they are in flight together.
  if (narrow) {
#pragma unroll
    for (int j = 0; j < PerLane; ++j) {
      const uint32_t bits = fetch_element(row, DType::bf16, min(32 * j + lane, rule.experts - 1));
      logits[j] = widen_element(bits, problem.logits_dtype);
    }
  } else {
#pragma unroll
    for (int j = 0; j < PerLane; ++j) {
      logits[j] = __uint_as_float(fetch_element(row, DType::fp32, min(32 * j + lane, rule.experts - 1)));
    }
  }
  bool routed = !problem.is_padding(token);
  int hashed_expert = 0;
  if (Kind == GateKind::general && rule.vocabulary > 0) {
    const int64_t word = problem.tokens.token_ids[token];
    routed &= word >= 0 && word < rule.vocabulary;
    if (routed && lane < rule.top_k) hashed_expert = rule.hash_table[word * rule.top_k + lane];
  }
  const Slot slot =
      gate_from_logits<Kind>(rule, logits, narrow, selection_bias, hashed_expert, scratch[threadIdx.x / 32]);
  problem.store(token, slot, routed);
}

template <int PerLane>
__global__ void __launch_bounds__(32 * PerLane) gate_block_kernel(const __grid_constant__ GateProblem problem) {
  __shared__ GateScratch<PerLane> scratch;
  ptx::launch_dependents();
  const int token = blockIdx.x;
  const int expert = min(static_cast<int>(threadIdx.x), problem.rule.experts - 1);
  const std::byte* row = problem.logits + token * problem.logits_stride_bytes;
  const float selection_bias = problem.selection_bias(expert);
  ptx::wait_for_producer();
  const uint32_t bits = fetch_element(row, problem.logits_dtype, expert);
  const bool routed = !problem.is_padding(token);
  const float z = widen_element(bits, problem.logits_dtype);
  scratch.put_score(threadIdx.x, score::pointwise(problem.rule.scoring, z), selection_bias);
  __syncthreads();
  if (threadIdx.x < 32) problem.store(token, gate_from_scores(problem.rule, scratch), routed);
}

// Takes the first width that holds the experts.
template <int PerLane, int... Wider>
cudaError_t launch_gate(const GateProblem& problem, GateKind kind, const LaunchOptions& options) {
  if constexpr (sizeof...(Wider) > 0) {
    if (problem.rule.experts > 32 * PerLane) return launch_gate<Wider...>(problem, kind, options);
  }
  const int resident_warps = 32 * device_traits().multiprocessors;
  if (kind == GateKind::pointwise_scores && PerLane > 1 && problem.rows * PerLane <= resident_warps) {
    return launch(gate_block_kernel<PerLane>, {.grid = dim3(problem.rows), .threads = 32 * PerLane}, options, problem);
  }
  const auto kernel = kind == GateKind::top_logits         ? gate_warp_kernel<GateKind::top_logits, PerLane>
                      : kind == GateKind::pointwise_scores ? gate_warp_kernel<GateKind::pointwise_scores, PerLane>
                                                           : gate_warp_kernel<GateKind::general, PerLane>;
  constexpr int warps = block_warps<PerLane>;
  return launch(kernel, {.grid = dim3(ceil_div(problem.rows, warps)), .threads = 32 * warps}, options, problem);
}

}  // namespace

cudaError_t gate(const RouterView& router, const View& logits, const TokenInputs& tokens, const View& ids,
                 const View& weights, const LaunchOptions& options) {
  const RouterSpec& spec = router.spec;
  if (device_traits().status != cudaSuccess) return device_traits().status;
  if (spec.experts > max_experts || spec.rule.top_k > max_top_k || logits.rows > max_batch_size ||
      (spec.rule.drops_groups() && spec.rule.groups > max_gate_groups) || ids.dtype != DType::int32 ||
      weights.dtype != DType::fp32) {
    return cudaErrorInvalidValue;
  }
  if (logits.rows == 0) return cudaSuccess;
  if (spec.hashed() && tokens.token_ids == nullptr) return cudaErrorInvalidValue;
  const GateProblem problem{.rule = GateRule(router),
                            .tokens = tokens,
                            .logits = logits.row(0),
                            .ids = ids.row<int32_t>(0),
                            .weights = weights.row<float>(0),
                            .logits_stride_bytes = logits.stride_bytes(),
                            .ids_stride = ids.stride,
                            .weights_stride = weights.stride,
                            .logits_dtype = logits.dtype,
                            .rows = static_cast<int>(logits.rows)};
  return launch_gate<1, 2, 3, 4, 5, 8, 12, 16, 32>(problem, gate_kind(spec), options);
}

}  // namespace routerlab::kernels
