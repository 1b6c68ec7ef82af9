// One slice of one row in the registers of four lanes, in the arrangement that mma.sync takes.
#pragma once

#include "kernels/common/ptx.cuh"
#include "kernels/route/order/bf16_terms.h"
#include "kernels/route/order/canonical_order.h"

namespace routerlab::kernels {

// 16 bytes of a row. `live` counts the elements from `address` on; the rest are zeros.
template <bool Constant, bool Aligned, class Element>
__device__ __forceinline__ uint4 load_piece(const Element* address, int live) {
  if constexpr (Aligned) {
    return Constant ? ptx::load_once(address, live > 0) : ptx::load_input(address, live > 0);
  } else {
    const auto element = [&](int at) { return at < live ? uint32_t{address[at]} : 0U; };
    const auto word = [&](int at) {
      return sizeof(Element) == 4 ? element(at) : element(2 * at) | element(2 * at + 1) << 16;
    };
    return {word(0), word(1), word(2), word(3)};
  }
}

// By the four lanes of a row, each for every fourth sector of 32 bytes. `first` is the lane's first element, and `live`
// counts the columns from the slice's first on.
template <class Row>
__device__ __forceinline__ void prefetch_slice(const typename Row::Element* first, int live) {
  constexpr int sector = 32 / sizeof(*first);
#pragma unroll
  for (int start = 0; start < canonical::slice_columns; start += 4 * sector) {
    const int column = start + static_cast<int>(threadIdx.x % 4) * sector;
    ptx::prefetch_to_l2(first - Row::lane_column() + column, column < live);
  }
}

// Of 16-bit values. A lane loads 16 bytes of every 32 columns.
class SliceRow {
 public:
  using Element = uint16_t;
  static constexpr int terms = 1;

  // Of a lane's first element within the slice.
  static __device__ __forceinline__ int lane_column() { return threadIdx.x % 4 * 8; }

  template <bool Constant, bool Aligned>
  __device__ __forceinline__ void load(const Element* first, int live) {
#pragma unroll
    for (int i = 0; i < pieces; ++i) pieces_[i] = load_piece<Constant, Aligned>(first + 32 * i, live - 32 * i);
  }

  // Until a block is taken, piece i has the lane's eight columns of those from 32 i on.
  static constexpr int pieces = canonical::slice_blocks / 2;
  __device__ __forceinline__ uint4& piece(int index) { return pieces_[index]; }

  // Blocks must be taken in turn. Two lanes loaded each, but the instruction wants it from all four, so lanes trade
  // halves. They do it at the last moment, when the instructions before it hide the time.
  __device__ __forceinline__ uint2 block(int index, int term) {
    uint4& piece = pieces_[index / 2];
    if (term == 0 && index % 2 == 0) {
      const uint32_t a = __shfl_xor_sync(ptx::all_lanes, piece.z, 2);
      const uint32_t b = __shfl_xor_sync(ptx::all_lanes, piece.w, 2);
      piece = threadIdx.x % 4 < 2 ? uint4{piece.x, piece.y, a, b} : uint4{a, b, piece.x, piece.y};
    }
    return index % 2 == 0 ? uint2{piece.x, piece.y} : uint2{piece.z, piece.w};
  }

 private:
  uint4 pieces_[pieces];
};

// Of fp32 weights, as three bf16 terms. A lane loads the same four columns of each block that SliceRow ends up with.
class WideSliceRow {
 public:
  using Element = uint32_t;
  static constexpr int terms = canonical::weight_terms;

  static __device__ __forceinline__ int lane_column() { return threadIdx.x % 2 * 8; }

  template <bool Constant, bool Aligned>
  __device__ __forceinline__ void load(const Element* first, int live) {
    const int half = threadIdx.x % 4 / 2;
#pragma unroll
    for (int i = 0; i < canonical::slice_blocks; ++i) {
      const int column = canonical::block_columns * i + 4 * (i % 2 == 0 ? half : 1 - half);
      blocks_[i] = load_piece<Constant, Aligned>(first + column, live - column);
    }
  }

  // The terms must be taken in turn. The other two replace the weights when the first is taken, to save registers.
  __device__ __forceinline__ uint2 block(int index, int term) {
    uint4& four = blocks_[index];
    if (term > 0) return term == 1 ? uint2{four.x, four.y} : uint2{four.z, four.w};
    const auto left = [&](int which) { return ptx::computed_now(term_pair(four.x, four.y, which)); };
    const auto right = [&](int which) { return ptx::computed_now(term_pair(four.z, four.w, which)); };
    const uint2 first = {left(0), right(0)};
    four = {left(1), right(1), left(2), right(2)};
    return first;
  }

  // One term of each of two neighbouring weights.
  static __device__ __forceinline__ uint32_t term_pair(uint32_t first, uint32_t second, int term) {
    return __byte_perm(canonical::uncut_terms(__uint_as_float(first)).bits[term],
                       canonical::uncut_terms(__uint_as_float(second)).bits[term], 0x7632);
  }

 private:
  uint4 blocks_[canonical::slice_blocks];
};

// One slice of 8 Rows experts by 8 Tokens tokens, added to sums of zero. Neighbouring rows of weights share an
// instruction.
template <DType Type, class WeightRow, int Rows, int Tokens>
__device__ __forceinline__ void multiply_slice(WeightRow (&weights)[Rows], SliceRow (&tokens)[Tokens],
                                               float (&sums)[Rows / 2][Tokens][4]) {
#pragma unroll
  for (int term = 0; term < WeightRow::terms; ++term) {
#pragma unroll
    for (int b = 0; b < canonical::slice_blocks; ++b) {
      uint2 states[Tokens];
#pragma unroll
      for (int t = 0; t < Tokens; ++t) states[t] = tokens[t].block(b, term);
#pragma unroll
      for (int w = 0; w < Rows; w += 2) {
        const uint2 upper = weights[w].block(b, term);
        const uint2 lower = weights[w + 1].block(b, term);
#pragma unroll
        for (int t = 0; t < Tokens; ++t) ptx::mma_16x8x16<Type>(sums[w / 2][t], upper, lower, states[t]);
      }
    }
  }
}

}  // namespace routerlab::kernels
