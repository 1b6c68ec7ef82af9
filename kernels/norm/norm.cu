// A block takes one token, a warp whole spans, and a lane one piece of each (kernels/norm/norm_order.h).
#include <algorithm>

#include "kernels/common/launch.cuh"
#include "kernels/norm/norm.h"
#include "kernels/norm/norm_pieces.cuh"

namespace routerlab::kernels {
namespace {

using namespace norm_order;

constexpr int max_warps = 32;
constexpr int max_threads = max_warps * lanes;
constexpr int held_spans = 2;  // by one warp: more loads in flight for each thread, and so more tokens on a processor

// By the blocks from `first_block` on.
__device__ __forceinline__ void prefetch_rows(const View& view, uint32_t first_block) {
  const uint32_t blocks = gridDim.x - first_block;
#pragma unroll 1
  for (uint32_t row = threadIdx.x * blocks + blockIdx.x - first_block; row < view.rows; row += blockDim.x * blocks)
    ptx::prefetch_run_to_l2(view.row(row), view.columns * size_of(view.dtype));
}

// For aligned rows of whole pieces, which stay in registers between the sum and the scaling.
//
// A Long batch outgrows the L2. It starts at its last rows, which the kernel ahead left there, and ends with the first,
// which the next kernel reads first. The residual, which nothing reads soon, is marked for early eviction.
template <DType Type, DType GainType, bool Long>
__global__ void __launch_bounds__(max_threads, 1) held_norm_kernel(NormProblem problem) {
  constexpr int width = piece_columns(Type);
  using Gains = Words<width * size_of(GainType)>;
  __shared__ float span_sums[max_warps * held_spans];
  const auto tokens = static_cast<uint32_t>(problem.x.rows);
  if (!Long && __builtin_expect(blockIdx.x >= tokens, 0)) return prefetch_rows(problem.read_next, tokens);
  if (!problem.gain_may_change) ptx::launch_dependents();
  const int lane = threadIdx.x % lanes;
  const int first_span = threadIdx.x / lanes * held_spans;
  const int first_piece = first_span * lanes + lane;
  const uint32_t token = Long ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  const auto own_pieces = [&](const View& view) {
    return ptx::computed_now(static_cast<uint4*>(view.data) + token * (static_cast<uint64_t>(view.stride) / width) +
                             first_piece);
  };
  uint4* const x = own_pieces(problem.x);
  uint4* const residual = own_pieces(problem.residual);
  const bool adds = static_cast<bool>(problem.residual);
  bool live[held_spans];
  Gains gains[held_spans] = {};
  if (problem.gain_may_change) ptx::wait_then_launch_dependents();
#pragma unroll
  for (int i = 0; i < held_spans; ++i) {
    live[i] = (first_piece + i * lanes) * width < static_cast<int>(problem.x.columns);
    if (live[i]) gains[i] = static_cast<const Gains*>(problem.gain.data)[first_piece + i * lanes];
  }

  ptx::keep_order(static_cast<int>(problem.x.rows));
  ptx::wait_for_producer();
  Piece held[held_spans], addends[held_spans];
#pragma unroll
  for (int i = 0; i < held_spans; ++i) {
    held[i] = same_bits<Piece>(ptx::load_input(x + i * lanes, live[i]));
    addends[i] = same_bits<Piece>(Long ? ptx::load_once(residual + i * lanes, live[i] && adds)
                                       : ptx::load_input(residual + i * lanes, live[i] && adds));
  }
  ptx::keep_order(static_cast<int>(problem.gain.columns));  // or the residual's loads wait for each other

  // While the row is on its way. Any earlier, a block that starts late would wait for the gain and the row in turn.
  // The branch keeps the assembler from putting this off until after the sum.
  float factors[held_spans][width] = {};
  if (live[0]) {
#pragma unroll
    for (int i = 0; i < held_spans; ++i) {
#pragma unroll
      for (int j = 0; j < width; ++j) factors[i][j] = factor_of(problem, unpacked<GainType>(gains[i].words, j));
    }
  }

  float squares[held_spans] = {};
#pragma unroll
  for (int i = 0; i < held_spans; ++i) {
    if (adds) {  // adding zeros instead would turn -0 into +0
      held[i] = added<Type>(held[i], addends[i]);
      const uint4 sums = same_bits<uint4>(held[i]);
      if (live[i]) Long ? __stcs(residual + i * lanes, sums) : ptx::store(residual + i * lanes, sums);
    }
    squares[i] = squares_of<Type>(held[i]);
  }
#pragma unroll
  for (float& sum : squares) sum = tree_sum(sum);
#pragma unroll
  for (int i = 0; i < held_spans; ++i) {
    if (lane == 0) span_sums[first_span + i] = squares[i];
  }
  __syncthreads();

  const int spans = blockDim.x / lanes * held_spans;
  float total = 0;
#pragma unroll
  for (int i = 0; i < held_spans; ++i) total += lane + i * lanes < spans ? span_sums[lane + i * lanes] : 0.0F;
  const float inverse = inverse_rms(problem, tree_sum(total));
#pragma unroll
  for (int i = 0; i < held_spans; ++i) {
    const uint4 result = scaled<Type>(held[i], inverse, factors[i]);
    if (live[i]) ptx::store(x + i * lanes, result);
  }
}

// For any row: an element at a time, and reading the row a second time to scale it.
__global__ void __launch_bounds__(max_threads) any_norm_kernel(NormProblem problem) {
  constexpr int most_width = piece_columns(DType::bf16);
  __shared__ float span_sums[spans_in(max_hidden, DType::fp32)];
  const DType type = problem.x.dtype;
  const int columns = static_cast<int>(problem.x.columns);
  const int width = piece_columns(type);
  const int spans = spans_in(columns, type);
  const int lane = threadIdx.x % lanes;
  void* const x = problem.x.row(blockIdx.x);
  void* const residual = problem.residual ? problem.residual.row(blockIdx.x) : nullptr;
  const auto element = [](const void* row, DType of, int column) {
    return widen_element(fetch_element(row, of, column), of);
  };

  ptx::wait_then_launch_dependents();
  for (int span = threadIdx.x / lanes; span < spans; span += blockDim.x / lanes) {
    const int first = (span * lanes + lane) * width;
    const int count = min(width, columns - first);
    uint32_t own[most_width] = {}, addends[most_width] = {};
#pragma unroll
    for (int j = 0; j < most_width; ++j) {
      if (j < count) own[j] = fetch_element(x, type, first + j);
      if (j < count && residual != nullptr) addends[j] = fetch_element(residual, type, first + j);
    }
    float squares = 0;
#pragma unroll
    for (int j = 0; j < most_width; ++j) {
      const float sum = rounded_to(type, widen_element(own[j], type) + widen_element(addends[j], type));
      if (j < count && residual != nullptr) store_element(residual, type, first + j, sum);
      squares = add_square(squares, sum);
    }
    squares = tree_sum(squares);
    if (lane == 0) span_sums[span] = squares;
  }
  __syncthreads();

  float total = 0;
  for (int span = lane; span < spans; span += lanes) total += span_sums[span];
  const float inverse = inverse_rms(problem, tree_sum(total));
  const void* const sums = residual != nullptr ? residual : x;
  for (int column = threadIdx.x; column < columns; column += blockDim.x) {
    const float factor = factor_of(problem, element(problem.gain.data, problem.gain.dtype, column));
    store_element(x, type, column, normalized(element(sums, type, column), inverse, factor));
  }
}

using Kernel = void (*)(NormProblem);

template <DType Type, DType GainType>
Kernel held_kernel_for(const View& x) {
  constexpr int64_t long_bytes = 10 << 20;
  return x.rows * x.row_bytes() >= long_bytes ? held_norm_kernel<Type, GainType, true>
                                              : held_norm_kernel<Type, GainType, false>;
}

template <DType Type>
Kernel held_kernel_for(const NormProblem& problem) {
  const DType gain = problem.gain.dtype;
  return gain == DType::bf16   ? held_kernel_for<Type, DType::bf16>(problem.x)
         : gain == DType::fp16 ? held_kernel_for<Type, DType::fp16>(problem.x)
                               : held_kernel_for<Type, DType::fp32>(problem.x);
}

}  // namespace

bool can_normalize(const NormProblem& problem) {
  const View& x = problem.x;
  const View& residual = problem.residual;
  return is_float(x.dtype) && x.columns >= 1 && x.columns <= max_hidden && x.rows >= 0 && x.rows <= max_batch_size &&
         (x || x.rows == 0) && problem.gain && is_float(problem.gain.dtype) && problem.gain.columns == x.columns &&
         (!residual || (residual.dtype == x.dtype && residual.rows == x.rows && residual.columns == x.columns));
}

bool is_in_pieces(const NormProblem& problem) {
  return problem.x.row_bytes() % piece_bytes == 0 && problem.x.rows_aligned_to(piece_bytes) &&
         (!problem.residual || problem.residual.rows_aligned_to(piece_bytes)) &&
         reinterpret_cast<uintptr_t>(problem.gain.data) % piece_bytes == 0;
}

cudaError_t norm(const NormProblem& problem, const LaunchOptions& options) {
  if (!can_normalize(problem)) return cudaErrorInvalidValue;
  const View& x = problem.x;
  if (x.rows == 0) return cudaSuccess;
  const int spans = spans_in(x.columns, x.dtype);
  Kernel kernel = any_norm_kernel;
  int warps = std::min(spans, max_warps);
  int64_t blocks = x.rows;
  if (spans <= max_warps * held_spans && is_in_pieces(problem)) {
    kernel = x.dtype == DType::bf16   ? held_kernel_for<DType::bf16>(problem)
             : x.dtype == DType::fp16 ? held_kernel_for<DType::fp16>(problem)
                                      : held_kernel_for<DType::fp32>(problem);
    warps = static_cast<int>(ceil_div(spans, held_spans));
    const View& next = problem.read_next;
    if (next && x.rows <= 64 && next.row_bytes() % 16 == 0 && next.rows_aligned_to(16))
      blocks += std::min<int64_t>(next.rows, 16);
  }
  return launch(kernel, {.grid = dim3(blocks), .threads = warps * lanes}, options, problem);
}

}  // namespace routerlab::kernels
