// A block holds one expert's weights in registers, loaded before the PDL wait. What remains after it is one round of
// loads from L2, a few multiplications a thread, and a sum over the block.
#include "kernels/common/elements.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/common/ptx.cuh"
#include "kernels/route/cores/gemv.h"

namespace routerlab::kernels {
namespace {

constexpr int chunk_columns = 8;
constexpr int thread_chunks = 4;
constexpr int warp_columns = 32 * thread_chunks * chunk_columns;
constexpr int max_warps = max_gemv_hidden / warp_columns;
constexpr int max_block_tokens = 16;
constexpr int unaligned_block_tokens = 2;

// As many as the registers hold.
template <DType Input>
constexpr int tokens_in_flight = Input == DType::fp32 ? 1 : 3;

struct GemvProblem {
  const std::byte* hidden;
  const std::byte* weight;
  const void* bias;
  void* logits;
  int64_t hidden_stride_bytes, weight_stride_bytes, logits_stride;
  DType bias_dtype, logits_dtype;
  int tokens, columns;
};

// Through L1, since the blocks of a multiprocessor all read the same tokens. Gives zeros unless live.
__device__ __forceinline__ uint4 load_shared_input(const void* address, bool live) {
  uint4 value{};
  asm volatile(
      "{.reg .pred p; setp.ne.b32 p, %5, 0;\n"
      "@p ld.global.v4.u32 {%0, %1, %2, %3}, [%4];}"
      : "+r"(value.x), "+r"(value.y), "+r"(value.z), "+r"(value.w)
      : "l"(address), "r"(static_cast<int>(live)));
  return value;
}

// Neighbouring columns of one row, as they are stored.
template <DType Type>
class Chunk {
 public:
  // Columns from `live_columns` on are zeros.
  template <bool Constant, bool Aligned>
  __device__ __forceinline__ void load(const std::byte* row, int column, int live_columns) {
    const std::byte* first = row + column * size_of(Type);
    if constexpr (Aligned) {
#pragma unroll
      for (int i = 0; i < words; i += 4) {
        const uint4 loaded = Constant ? ptx::load_once(first + 4 * i, column < live_columns)
                                      : load_shared_input(first + 4 * i, column < live_columns);
        words_[i] = loaded.x;
        words_[i + 1] = loaded.y;
        words_[i + 2] = loaded.z;
        words_[i + 3] = loaded.w;
      }
    } else {
      const auto element = [&](int i) { return column + i < live_columns ? fetch_element(first, Type, i) : 0U; };
#pragma unroll
      for (int i = 0; i < words; ++i) words_[i] = wide ? element(i) : element(2 * i) | element(2 * i + 1) << 16;
    }
  }

  __device__ __forceinline__ float operator[](int column) const {
    const uint32_t word = words_[wide ? column : column / 2];
    if (Type == DType::bf16 && column % 2 == 1) return __uint_as_float(word & 0xFFFF0000U);
    return widen_element(wide || column % 2 == 0 ? word : word >> 16, Type);
  }

 private:
  static constexpr bool wide = Type == DType::fp32;
  static constexpr int words = wide ? chunk_columns : chunk_columns / 2;
  uint32_t words_[words];
};

// Leaves token t's sum over the warp in lanes 32 t / Tokens and up. While a lane has several sums, each step gives
// half of them away, which takes far fewer shuffles than a tree for each and adds in the same order.
template <int Tokens, int Step = 16>
__device__ __forceinline__ float sum_over_warp(const float (&sums)[Tokens]) {
  if constexpr (Tokens == 1) {
    float sum = sums[0];
#pragma unroll
    for (int step = Step; step > 0; step /= 2) sum += __shfl_xor_sync(ptx::all_lanes, sum, step);
    return sum;
  } else {
    const bool keeps_upper = (threadIdx.x & Step) != 0;
    float kept[Tokens / 2];
#pragma unroll
    for (int i = 0; i < Tokens / 2; ++i) {
      const float lower = sums[i];
      const float upper = sums[i + Tokens / 2];
      kept[i] = (keeps_upper ? upper : lower) + __shfl_xor_sync(ptx::all_lanes, keeps_upper ? lower : upper, Step);
    }
    return sum_over_warp<Tokens / 2, Step / 2>(kept);
  }
}

// The grid is (experts, groups of Tokens).
template <DType Input, DType Weight, int Tokens, bool Aligned>
__global__ void __launch_bounds__(32 * max_warps, 1) gemv_kernel(const __grid_constant__ GemvProblem problem) {
  __shared__ float warp_sums[max_warps][Tokens];
  const int expert = blockIdx.x;
  const int first_token = blockIdx.y * Tokens;
  const auto column = [](int chunk) { return static_cast<int>(chunk * blockDim.x + threadIdx.x) * chunk_columns; };

  Chunk<Weight> weights[thread_chunks];
#pragma unroll
  for (int c = 0; c < thread_chunks; ++c) {
    weights[c].template load<true, Aligned>(problem.weight + expert * problem.weight_stride_bytes, column(c),
                                            problem.columns);
  }
  ptx::launch_dependents();
  const uint32_t bias = problem.bias != nullptr ? fetch_element(problem.bias, problem.bias_dtype, expert) : 0;
  ptx::wait_for_producer();

  // Loads run some tokens ahead of their use, so that their latencies overlap.
  constexpr int ahead = Tokens < tokens_in_flight<Input> ? Tokens : tokens_in_flight<Input>;
  Chunk<Input> x[ahead][thread_chunks];
  const auto load_token = [&](int t) {
    const std::byte* row = problem.hidden + min(first_token + t, problem.tokens - 1) * problem.hidden_stride_bytes;
#pragma unroll
    for (int c = 0; c < thread_chunks; ++c)
      x[t % ahead][c].template load<false, Aligned>(row, column(c), problem.columns);
  };
#pragma unroll
  for (int t = 0; t < ahead; ++t) load_token(t);

  float sums[Tokens];
#pragma unroll
  for (int t = 0; t < Tokens; ++t) {
#pragma unroll
    for (int c = 0; c < thread_chunks; ++c) {
      const Chunk<Input>& chunk = x[t % ahead][c];
      float sum = chunk[0] * weights[c][0];
#pragma unroll
      for (int i = 1; i < chunk_columns; ++i) sum = fmaf(chunk[i], weights[c][i], sum);
      sums[t] = c == 0 ? sum : sums[t] + sum;
    }
    if (t + ahead < Tokens) load_token(t + ahead);
  }

  constexpr int token_lanes = 32 / Tokens;
  const float warp_sum = sum_over_warp(sums);
  if (threadIdx.x % token_lanes == 0) warp_sums[threadIdx.x / 32][threadIdx.x % 32 / token_lanes] = warp_sum;
  __syncthreads();

  const int token = first_token + threadIdx.x;
  if (threadIdx.x >= Tokens || token >= problem.tokens) return;
  float pairs[2] = {};
#pragma unroll
  for (int warp = 0; warp < max_warps; ++warp) {
    pairs[warp % 2] += warp < blockDim.x / 32 ? warp_sums[warp][threadIdx.x] : 0.0F;
  }
  store_element(problem.logits, problem.logits_dtype, token * problem.logits_stride + expert,
                pairs[0] + pairs[1] + widen_element(bias, problem.bias_dtype));
}

// Takes the first power of two that holds the tokens.
template <DType Input, DType Weight, int Tokens = 1, bool Aligned = true>
cudaError_t launch_gemv(const GemvProblem& problem, int experts, bool aligned, const LaunchOptions& options) {
  if constexpr (Aligned && Tokens < max_block_tokens) {
    if (!aligned) return launch_gemv<Input, Weight, unaligned_block_tokens, false>(problem, experts, false, options);
    if (problem.tokens > Tokens) return launch_gemv<Input, Weight, 2 * Tokens>(problem, experts, true, options);
  }
  const Geometry geometry{.grid = dim3(experts, ceil_div(problem.tokens, Tokens)),
                          .threads = static_cast<int>(32 * ceil_div(problem.columns, warp_columns))};
  return launch(gemv_kernel<Input, Weight, Tokens, Aligned>, geometry, options, problem);
}

auto launcher_for(DType input, DType weight) {
  const bool wide = weight == DType::fp32;
  if (input == DType::bf16) return wide ? launch_gemv<DType::bf16, DType::fp32> : launch_gemv<DType::bf16, DType::bf16>;
  if (input == DType::fp16) return wide ? launch_gemv<DType::fp16, DType::fp32> : launch_gemv<DType::fp16, DType::fp16>;
  return launch_gemv<DType::fp32, DType::fp32>;
}

}  // namespace

cudaError_t gemv(const RouterView& router, const View& hidden, const View& logits, const LaunchOptions& options) {
  const RouterSpec& spec = router.spec;
  if (device_traits().status != cudaSuccess) return device_traits().status;
  if (!gemv_takes(spec.input_dtype, spec.weight_dtype) || hidden.dtype != spec.input_dtype || spec.hidden <= 0 ||
      spec.hidden > max_gemv_hidden || hidden.rows > max_gemv_tokens(spec.weight_dtype)) {
    return cudaErrorInvalidValue;
  }
  if (hidden.rows == 0) return cudaSuccess;

  const bool aligned =
      spec.hidden % chunk_columns == 0 && hidden.rows_aligned_to(16) && router.weight.rows_aligned_to(16);
  const GemvProblem problem{.hidden = hidden.row(0),
                            .weight = router.weight.row(0),
                            .bias = router.bias.data,
                            .logits = logits.data,
                            .hidden_stride_bytes = hidden.stride_bytes(),
                            .weight_stride_bytes = router.weight.stride_bytes(),
                            .logits_stride = logits.stride,
                            .bias_dtype = router.bias.dtype,
                            .logits_dtype = logits.dtype,
                            .tokens = static_cast<int>(hidden.rows),
                            .columns = spec.hidden};
  return launcher_for(spec.input_dtype, spec.weight_dtype)(problem, spec.experts, aligned, options);
}

}  // namespace routerlab::kernels
