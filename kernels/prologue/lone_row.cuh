// The norm of a batch of one token, which every block takes for itself. That is quicker than any exchange between them.
#pragma once

#include "kernels/norm/norm_pieces.cuh"
#include "kernels/route/mma/part_tile.cuh"

namespace routerlab::kernels {

constexpr DType fused_rows = DType::bf16;
constexpr int max_lone_row = 4096;  // columns. With more, a launch of its own is quicker
constexpr int lone_row_threads = 32 * max_part_warps;

struct LoneRowMemory {
  uint4 sums[max_lone_row / norm_order::piece_columns(fused_rows)];
  float span_squares[norm_order::lanes];
};

class LoneRow {
 public:
  // By the whole block, before the PDL wait. A barrier must follow.
  __device__ __forceinline__ LoneRow(const NormProblem& norm, LoneRowMemory& memory)
      : norm_(norm),
        memory_(memory),
        x_(ptx::computed_now(static_cast<uint4*>(norm.x.data) + threadIdx.x)),
        residual_(ptx::computed_now(static_cast<uint4*>(norm.residual.data) + threadIdx.x)),
        pieces_(static_cast<int>(norm.x.columns) / width) {
    if (threadIdx.x < norm_order::lanes) memory.span_squares[threadIdx.x] = 0;
  }

  // By the whole block, after the wait. Leaves the row's sums in shared memory, and returns 1 / rms.
  template <class Meanwhile>
  __device__ __forceinline__ float add_up(Meanwhile meanwhile) const {
    using namespace norm_order;
    const bool adds = static_cast<bool>(norm_.residual);
    Piece held[own_pieces], addends[own_pieces];
#pragma unroll
    for (int i = 0; i < own_pieces; ++i) {
      held[i] = same_bits<Piece>(ptx::load_input(x_ + i * lone_row_threads, exists(i)));
      addends[i] = same_bits<Piece>(ptx::load_input(residual_ + i * lone_row_threads, adds && exists(i)));
    }
    ptx::keep_order(pieces_);
    meanwhile();
#pragma unroll
    for (int i = 0; i < own_pieces; ++i) {
      if (adds) held[i] = added<fused_rows>(held[i], addends[i]);
      memory_.sums[piece(i)] = same_bits<uint4>(held[i]);
      const float squares = tree_sum(squares_of<fused_rows>(held[i]));
      if (threadIdx.x % lanes == 0) memory_.span_squares[piece(i) / lanes] = squares;
    }
    __syncthreads();
    return inverse_rms(norm_, tree_sum(memory_.span_squares[threadIdx.x % lanes]));
  }

  // Four, from `column` on, or zeros beyond H.
  __device__ __forceinline__ void load_factors(int column, float* factors) const {
    const View& gain = norm_.gain;
    float gains[4] = {};
    if (column < gain.columns)
      load_four_elements(static_cast<const std::byte*>(gain.data) + column * size_of(gain.dtype), gain.dtype, gains);
#pragma unroll
    for (int i = 0; i < 4; ++i) factors[i] = norm_order::factor_of(norm_, gains[i]);
  }

  // By a warp, whose lanes each bring the factors of four columns. Every token of the fragment becomes this one.
  __device__ __forceinline__ void scale_slice(int column, bool is_live, float inverse, const float* factors,
                                              SliceRow& row, uint2* room) const {
    using namespace norm_order;
    uint2 result = {};
    if (is_live) {
      const auto sums = same_bits<Words<8>>(reinterpret_cast<const uint2*>(memory_.sums)[column / 4]);
      float values[4];
#pragma unroll
      for (int i = 0; i < 4; ++i) values[i] = normalized(unpacked<fused_rows>(sums.words, i), inverse, factors[i]);
      result = {packed_word<fused_rows>(values, 0), packed_word<fused_rows>(values, 1)};
    }
    room[threadIdx.x % 32] = result;
    __syncwarp();
#pragma unroll
    for (int i = 0; i < SliceRow::pieces; ++i)
      row.piece(i) = reinterpret_cast<const uint4*>(room)[4 * i + threadIdx.x % 4];
  }

  // By a whole block, after the wait. The norm works in place, so `await_readers` must return only when every other
  // block has read the row.
  template <class Await>
  __device__ __forceinline__ void store(Await await_readers) const {
    float factors[own_pieces][width];
    const auto load_all_factors = [&] {
#pragma unroll
      for (int i = 0; i < 2 * own_pieces; ++i)
        load_factors(piece(i / 2) * width + i % 2 * 4, factors[i / 2] + i % 2 * 4);
    };
    const float inverse = add_up(load_all_factors);
    uint4 results[own_pieces];
#pragma unroll
    for (int i = 0; i < own_pieces; ++i) {
      const uint4 sums = memory_.sums[piece(i)];
      results[i] = norm_order::scaled<fused_rows>(norm_order::same_bits<norm_order::Piece>(sums), inverse, factors[i]);
    }
    await_readers();
#pragma unroll
    for (int i = 0; i < own_pieces; ++i) {
      if (!exists(i)) break;
      if (norm_.residual) ptx::store(residual_ + i * lone_row_threads, memory_.sums[piece(i)]);
      ptx::store(x_ + i * lone_row_threads, results[i]);
    }
  }

 private:
  static constexpr int width = norm_order::piece_columns(fused_rows);
  static constexpr int own_pieces = max_lone_row / width / lone_row_threads;

  static __device__ __forceinline__ int piece(int own) { return own * lone_row_threads + threadIdx.x; }
  __device__ __forceinline__ bool exists(int own) const { return piece(own) < pieces_; }

  const NormProblem& norm_;
  LoneRowMemory& memory_;
  uint4 *const x_, *const residual_;
  const int pieces_;
};

}  // namespace routerlab::kernels
