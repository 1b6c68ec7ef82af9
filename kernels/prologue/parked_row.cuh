// One token's norm, parked in shared memory. The norm works in place, so its results may be stored only when the blocks
// that multiply have read the row. The block that gates the token knows that from their mail.
#pragma once

#include "kernels/prologue/part_norm.cuh"

namespace routerlab::kernels {

class ParkedRow {
 public:
  static size_t shared_bytes(const NormProblem& norm) { return 2 * norm.x.row_bytes(); }

  __device__ __forceinline__ ParkedRow(const NormProblem& norm, int token, uint4* memory)
      : norm_(norm),
        pieces_(static_cast<int>(norm.x.columns) / width),
        x_(static_cast<uint4*>(norm.x.data) + token * (norm.x.stride / width)),
        residual_(static_cast<uint4*>(norm.residual.data) + token * (norm.residual.stride / width)),
        sums_(memory),
        results_(memory + pieces_) {}

  // By the whole block, after the PDL wait. A barrier must follow before `store`.
  __device__ __forceinline__ void compute(float (&span_squares)[norm_order::lanes]) const {
    using namespace norm_order;
    const int spans = (pieces_ + lanes - 1) / lanes;
    const bool adds = static_cast<bool>(norm_.residual);
#pragma unroll 1
    for (int first = threadIdx.x; first < spans * lanes; first += batch * blockDim.x) {
      Piece held[batch], addends[batch];
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        const int piece = first + i * blockDim.x;
        held[i] = same_bits<Piece>(ptx::load_input(x_ + piece, piece < pieces_));
        addends[i] = same_bits<Piece>(ptx::load_input(residual_ + piece, adds && piece < pieces_));
        ptx::prefetch_to_l1(gains_of(piece), piece < pieces_);
      }
#pragma unroll
      for (int i = 0; i < batch; ++i) {
        const int piece = first + i * blockDim.x;
        if (adds) held[i] = added<fused_rows>(held[i], addends[i]);
        if (piece < pieces_) sums_[piece] = same_bits<uint4>(held[i]);
        const float squares = tree_sum(squares_of<fused_rows>(held[i]));
        if (piece % lanes == 0 && piece < pieces_) span_squares[piece / lanes] = squares;
      }
    }
    __syncthreads();

    const int lane = threadIdx.x % lanes;
    const float inverse = inverse_rms(norm_, tree_sum(lane < spans ? span_squares[lane] : 0.0F));
#pragma unroll 2
    for (int piece = threadIdx.x; piece < pieces_; piece += blockDim.x) {
      float factors[width];
      load_four_elements(gains_of(piece), norm_.gain.dtype, factors);
      load_four_elements(gains_of(piece) + 4 * size_of(norm_.gain.dtype), norm_.gain.dtype, factors + 4);
#pragma unroll
      for (float& factor : factors) factor = factor_of(norm_, factor);
      results_[piece] = scaled<fused_rows>(same_bits<Piece>(sums_[piece]), inverse, factors);
    }
  }

  // This is one of `threads` that call it.
  __device__ __forceinline__ void store(int thread, int threads) const {
#pragma unroll 4
    for (int piece = thread; piece < pieces_; piece += threads) {
      if (norm_.residual) ptx::store(residual_ + piece, sums_[piece]);
      ptx::store(x_ + piece, results_[piece]);
    }
  }

 private:
  static constexpr int width = norm_order::piece_columns(fused_rows);
  static constexpr int batch = 4;  // pieces in flight for each thread

  __device__ __forceinline__ const std::byte* gains_of(int piece) const {
    return static_cast<const std::byte*>(norm_.gain.data) + piece * width * size_of(norm_.gain.dtype);
  }

  const NormProblem& norm_;
  const int pieces_;
  uint4 *const x_, *const residual_, *const sums_, *const results_;
};

}  // namespace routerlab::kernels
