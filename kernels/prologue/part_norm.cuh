// The norm inside a block that multiplies one part of H. The 8 parts of a tile are a cluster. Each warp adds the
// squares of its slice and sends them to all 8 blocks, so that every lane can scale what it holds. Nothing is stored.
#pragma once

#include "kernels/norm/norm_pieces.cuh"
#include "kernels/route/mma/part_tile.cuh"

namespace routerlab::kernels {

constexpr DType fused_rows = DType::bf16;
constexpr int max_fused_slices = canonical::slices(max_quick_hidden);
static_assert(2 * canonical::slice_columns == norm_order::lanes * norm_order::piece_columns(fused_rows),
              "a slice must be half a span");

template <class Tile>
class PartNorm {
  static constexpr int fragments = Tile::token_fragments;
  static_assert(fragments <= 2, "a warp sends its sums with one instruction");

 public:
  struct Memory {
    alignas(16) float squares[max_fused_slices][Tile::tokens + 4];  // the gap spreads a warp's loads over all banks
    alignas(16) float factors[max_part_warps][canonical::slice_columns];
    uint64_t arrived;
  };

  __device__ __forceinline__ PartNorm(const NormProblem& norm, const Tile& tile, Memory& memory)
      : norm_(norm), tile_(tile), memory_(memory) {}

  // By every thread of the cluster, before the PDL wait.
  __device__ __forceinline__ void join_cluster(const Operands& operands) {
    const int warp = threadIdx.x / 32;
    const int lane = threadIdx.x % 32;
    const int slices = canonical::parts * operands.slices_per_part;
    if (threadIdx.x == 0) ptx::expect_bytes_once(&memory_.arrived, slices * Tile::tokens * sizeof(float));
    ptx::cluster_arrive();
    for (int i = slices * (Tile::tokens + 4) + threadIdx.x; i < sizeof memory_.squares / sizeof(float); i += blockDim.x)
      memory_.squares[0][i] = 0;

    const int64_t token = blockIdx.z * Tile::tokens + lane / 4;
    residual_ = ptx::computed_now(static_cast<const uint16_t*>(norm_.residual.data) + token * norm_.residual.stride +
                                  tile_.column() + SliceRow::lane_column());
    gain_column_ = tile_.column() + 4 * lane;
    has_gain_ = warp < operands.slices_per_part && gain_column_ < operands.columns;
    ptx::prefetch_to_l2(gain(), has_gain_);

    // Lane 8 j + b sends tokens 4 j to 4 j + 3 to block b.
    sends_ = warp < operands.slices_per_part && lane / 8 < 2 * fragments;
    const float* place = &memory_.squares[sends_ ? blockIdx.x * operands.slices_per_part + warp : 0][lane / 8 * 4];
    place_ = ptx::computed_now(ptx::address_in_block(place, lane % 8));
    barrier_ = ptx::computed_now(ptx::address_in_block(&memory_.arrived, lane % 8));
    __syncthreads();
    ptx::cluster_wait();
  }

  // Turns the rows of x into the router's hidden states.
  __device__ __forceinline__ void apply(SliceRow (&rows)[fragments]) const {
    const bool adds = static_cast<bool>(norm_.residual);
    SliceRow addends[fragments];
#pragma unroll
    for (int t = 0; t < fragments; ++t)
      addends[t].template load<false, true>(residual_ + 8 * t * norm_.residual.stride,
                                            adds ? tile_.live_columns(t) : 0);
    ptx::prefetch_to_l1(gain(), has_gain_);

    float sums[fragments];
#pragma unroll
    for (int t = 0; t < fragments; ++t) sums[t] = add_and_square(rows[t], addends[t], adds);
    send(sums);
    stage_factors();
    ptx::wait_for_phase(ptx::shared_address(&memory_.arrived), 0);
    __syncwarp();
#pragma unroll
    for (int t = 0; t < fragments; ++t) sums[t] = row_squares(8 * t + threadIdx.x % 32 / 4);
#pragma unroll
    for (int t = 0; t < fragments; ++t) {
      // A zero would send the whole warp down the division's slow path.
      sums[t] = norm_order::inverse_rms(norm_, tile_.live_columns(t) > 0 ? sums[t] : 1.0F);
    }
    scale(rows, sums);
  }

 private:
  using Piece = norm_order::Piece;

  __device__ __forceinline__ const void* gain() const {
    return static_cast<const std::byte*>(norm_.gain.data) + gain_column_ * size_of(norm_.gain.dtype);
  }

  __device__ __forceinline__ void stage_factors() const {
    float gains[4] = {};
    if (has_gain_) load_four_elements(gain(), norm_.gain.dtype, gains);
#pragma unroll
    for (float& own : gains) own = norm_order::factor_of(norm_, own);
    reinterpret_cast<float4*>(memory_.factors[threadIdx.x / 32])[threadIdx.x % 32] = {gains[0], gains[1], gains[2],
                                                                                      gains[3]};
  }

  // A row's four lanes each have every fourth piece, so the tree's first two steps are within a lane.
  static __device__ __forceinline__ float half_tree(const float (&four)[4]) {
    float sum = (four[0] + four[2]) + (four[1] + four[3]);
    sum += __shfl_xor_sync(ptx::all_lanes, sum, 2);
    return sum + __shfl_xor_sync(ptx::all_lanes, sum, 1);
  }

  static __device__ __forceinline__ float add_and_square(SliceRow& row, SliceRow& addend, bool adds) {
    using norm_order::same_bits;
    float squares[SliceRow::pieces];
#pragma unroll
    for (int i = 0; i < SliceRow::pieces; ++i) {
      Piece piece = same_bits<Piece>(row.piece(i));
      if (adds) piece = norm_order::added<fused_rows>(piece, same_bits<Piece>(addend.piece(i)));
      squares[i] = norm_order::squares_of<fused_rows>(piece);
      row.piece(i) = same_bits<uint4>(piece);
    }
    return half_tree(squares);
  }

  __device__ __forceinline__ void send(const float (&sums)[fragments]) const {
    const int four = threadIdx.x % 32 / 8;
    const float offered = threadIdx.x % 2 == 0 ? sums[0] : sums[fragments - 1];
    const auto token = [&](int i) { return __shfl_sync(ptx::all_lanes, offered, 16 * (four % 2) + 4 * i + four / 2); };
    const float4 gathered = {token(0), token(1), token(2), token(3)};
    if (sends_) ptx::send_to_block(place_, gathered, barrier_);
  }

  __device__ __forceinline__ float row_squares(int token) const {
    float spans[2][4];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int slice = 2 * (4 * i + threadIdx.x % 4);
      spans[i / 4][i % 4] = memory_.squares[slice][token] + memory_.squares[slice + 1][token];
    }
    return half_tree(spans[0]) + half_tree(spans[1]);
  }

  __device__ __forceinline__ void scale(SliceRow (&rows)[fragments], const float (&inverses)[fragments]) const {
#pragma unroll
    for (int i = 0; i < SliceRow::pieces; ++i) {
      using Factors = norm_order::Words<8 * sizeof(float)>;
      const Factors factors =
          *reinterpret_cast<const Factors*>(&memory_.factors[threadIdx.x / 32][32 * i + SliceRow::lane_column()]);
#pragma unroll
      for (int t = 0; t < fragments; ++t) {
        // Or the values that were unpacked for their squares would be kept, in twice the registers.
        Piece piece = norm_order::same_bits<Piece>(rows[t].piece(i));
#pragma unroll
        for (uint32_t& word : piece.words) word = ptx::computed_now(word);
        const uint4 result =
            norm_order::scaled<fused_rows>(piece, inverses[t], reinterpret_cast<const float*>(factors.words));
        rows[t].piece(i) = 32 * i < tile_.live_columns(t) ? result : uint4{};
      }
    }
  }

  const NormProblem& norm_;
  const Tile& tile_;
  Memory& memory_;
  const uint16_t* residual_;
  int gain_column_;
  uint32_t place_, barrier_;
  bool has_gain_, sends_;
};

}  // namespace routerlab::kernels
