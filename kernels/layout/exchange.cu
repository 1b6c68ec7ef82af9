#include "kernels/common/elements.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/common/ptx.cuh"
#include "kernels/layout/exchange.h"

namespace routerlab::kernels {
namespace {

constexpr int threads = 256;

// A block for each rank lists its tokens. One more marks the rows that are left over.
__global__ void __launch_bounds__(threads)
    dispatch_list_kernel(LayoutTables tables, int tokens, int ranks, int capacity, int32_t* packed_tokens) {
  __shared__ int warp_counts[threads / 32];
  ptx::launch_dependents();
  ptx::wait_for_producer();
  const int rank = blockIdx.x;
  const int lane = threadIdx.x % 32;
  const int warp = threadIdx.x / 32;
  int row = 0;
  for (int earlier = lane; earlier < rank; earlier += 32) row += tables.tokens_per_rank[earlier];
  row = __reduce_add_sync(ptx::all_lanes, row);
  if (rank == ranks) {
    for (row += threadIdx.x; row < capacity; row += threads) packed_tokens[row] = -1;
    return;
  }
  for (int first = 0; first < tokens; first += threads) {
    const int token = first + threadIdx.x;
    const bool goes = token < tokens && tables.token_in_rank[int64_t{token} * ranks + rank] != 0;
    const uint32_t going = __ballot_sync(ptx::all_lanes, goes);
    if (lane == 0) warp_counts[warp] = __popc(going);
    const int listed = __syncthreads_count(goes);
    const int ahead = __reduce_add_sync(ptx::all_lanes, lane < warp ? warp_counts[lane] : 0);
    if (goes) packed_tokens[row + ahead + __popc(going & ((1U << lane) - 1))] = token;
    row += listed;
    __syncthreads();
  }
}

template <class Piece>
__global__ void __launch_bounds__(threads)
    dispatch_copy_kernel(View hidden, View packed, const int32_t* packed_tokens, int pieces, int padded_pieces) {
  constexpr int batch = 4;  // loads in flight
  ptx::launch_dependents();
  ptx::wait_for_producer();
  const int token = packed_tokens[blockIdx.x];
  if (token < 0) return;
  const Piece* from = hidden.row<Piece>(token);
  Piece* to = packed.row<Piece>(blockIdx.x);
  for (int first = threadIdx.x; first < padded_pieces; first += batch * threads) {
    Piece held[batch] = {};
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      if (first + i * threads < pieces) held[i] = from[first + i * threads];
    }
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      if (first + i * threads < padded_pieces) to[first + i * threads] = held[i];
    }
  }
}

// `Width` neighbouring elements, which one instruction loads or stores.
template <DType Type, int Width>
struct alignas(size_of(Type) * Width) Elements {
  std::conditional_t<Type == DType::fp32, uint32_t, uint16_t> bits[Width];
};

template <DType Type, int Width>
__global__ void __launch_bounds__(threads)
    combine_kernel(View expert_rows, const int32_t* scatter, View weights, View combined) {
  using Piece = Elements<Type, Width>;
  constexpr int batch = 4;  // rows in flight
  ptx::launch_dependents();
  ptx::wait_for_producer();
  const int64_t token = blockIdx.x;
  const int piece = blockIdx.y * threads + threadIdx.x;
  const int top_k = static_cast<int>(weights.columns);
  if (piece * Width >= combined.columns) return;
  float sums[Width] = {};
  for (int first = 0; first < top_k; first += batch) {
    int places[batch];
    float scales[batch] = {};
    Piece rows[batch] = {};
#pragma unroll
    for (int i = 0; i < batch; ++i) places[i] = first + i < top_k ? scatter[token * top_k + first + i] : -1;
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      if (places[i] < 0) continue;
      scales[i] = weights.row<float>(token)[first + i];
      rows[i] = expert_rows.row<Piece>(places[i])[piece];
    }
    // A slot without a place adds +0, which changes no sum that started at +0.
#pragma unroll
    for (int i = 0; i < batch; ++i) {
#pragma unroll
      for (int j = 0; j < Width; ++j)
        sums[j] = __fadd_rn(sums[j], __fmul_rn(scales[i], widen_element(rows[i].bits[j], Type)));
    }
  }
  Piece result;
#pragma unroll
  for (int j = 0; j < Width; ++j) {
    if constexpr (Type == DType::fp32) {
      result.bits[j] = __float_as_uint(sums[j]);
    } else {
      store_element(result.bits, Type, j, sums[j]);
    }
  }
  combined.row<Piece>(token)[piece] = result;
}

bool in_vectors(const View& view) { return view.rows_aligned_to(16) && view.row_bytes() % 16 == 0; }

template <DType Type>
cudaError_t launch_combine(const View& expert_rows, const int32_t* scatter, const View& weights, const View& combined,
                           const LaunchOptions& options) {
  constexpr int width = 16 / size_of(Type);
  const bool wide = expert_rows.rows_aligned_to(16) && in_vectors(combined);
  const dim3 grid(combined.rows, ceil_div(combined.columns, threads * (wide ? width : 1)));
  return launch(wide ? combine_kernel<Type, width> : combine_kernel<Type, 1>, {.grid = grid, .threads = threads},
                options, expert_rows, scatter, weights, combined);
}

}  // namespace

cudaError_t dispatch(const View& hidden, int ranks, const LayoutTables& tables, const View& packed,
                     int32_t* packed_tokens, const LaunchOptions& options) {
  if (!is_float(hidden.dtype) || packed.dtype != hidden.dtype || packed.columns < hidden.columns || ranks < 1 ||
      ranks > max_ranks || hidden.rows > max_batch_size) {
    return cudaErrorInvalidValue;
  }
  if (packed.rows == 0) return cudaSuccess;
  const cudaError_t status =
      launch(dispatch_list_kernel, {.grid = dim3(ranks + 1), .threads = threads}, options, tables,
             static_cast<int>(hidden.rows), ranks, static_cast<int>(packed.rows), packed_tokens);
  if (status != cudaSuccess) return status;
  const bool wide = in_vectors(hidden) && in_vectors(packed);
  const int64_t piece_bytes = wide ? sizeof(uint4) : sizeof(uint16_t);
  return launch(wide ? dispatch_copy_kernel<uint4> : dispatch_copy_kernel<uint16_t>,
                {.grid = dim3(packed.rows), .threads = threads}, options, hidden, packed, packed_tokens,
                static_cast<int>(hidden.row_bytes() / piece_bytes), static_cast<int>(packed.row_bytes() / piece_bytes));
}

cudaError_t combine(const View& expert_rows, const int32_t* scatter, const View& weights, const View& combined,
                    const LaunchOptions& options) {
  if (!is_float(combined.dtype) || expert_rows.dtype != combined.dtype || expert_rows.columns < combined.columns ||
      weights.dtype != DType::fp32 || weights.rows != combined.rows) {
    return cudaErrorInvalidValue;
  }
  if (combined.rows == 0) return cudaSuccess;
  const auto launcher = combined.dtype == DType::bf16   ? launch_combine<DType::bf16>
                        : combined.dtype == DType::fp16 ? launch_combine<DType::fp16>
                                                        : launch_combine<DType::fp32>;
  return launcher(expert_rows, scatter, weights, combined, options);
}

}  // namespace routerlab::kernels
