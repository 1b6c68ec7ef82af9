// The shapes of the tiles that wgmma kernels take, and which of their sums each thread holds.
#pragma once

#include "kernels/common/ptx.cuh"

namespace routerlab::kernels {

// A block of three warpgroups starts with 168 registers for each thread: a multiprocessor's 65,536 over 384 threads,
// rounded down to a multiple of 8. That is too few for three wide accumulators, so the warpgroup that only copies keeps
// enough for its addresses, and gives the rest to the two that multiply.
constexpr int starting_registers = 168;
constexpr int copying_registers = 40;
constexpr int multiplying_registers = 232;
static_assert(copying_registers + 2 * multiplying_registers <= 3 * starting_registers,
              "a warpgroup would wait for ever for registers that its block does not have");

// Warpgroups take 64 tokens by GroupExperts experts each, and with two Passes as many experts again. The second pass
// reuses the registers of the slice and keeps its logits in shared memory, which lets a tile outgrow the registers.
template <int TokenGroups, int ExpertGroups, int GroupExperts, int Passes = 1>
struct WgmmaTile {
  static constexpr int tokens = 64 * TokenGroups;
  static constexpr int passes = Passes;
  static constexpr int streams = 1;
  static constexpr bool is_transposed = false;
  static constexpr bool splits_terms = false;
  static constexpr int slice_stages = 1;  // of the weights' ring, for one pass
  static constexpr int pass_experts = ExpertGroups * GroupExperts;
  static constexpr int experts = Passes * pass_experts;
  static constexpr int multiplying_warps = 4 * TokenGroups * ExpertGroups;
  static constexpr int threads = 32 * (multiplying_warps + 4);
  static constexpr int sums = GroupExperts / 2;  // of one thread
  static constexpr int second_pass_bytes = (Passes - 1) * tokens * pass_experts * sizeof(float);
  static constexpr bool borrows_registers = multiplying_warps > 4 && sums > 32;  // from the warpgroup that only copies
  static constexpr bool takes_runs = TokenGroups == 2;            // which may be longer than a tile, or shorter
  static constexpr bool doubles_slices = multiplying_warps == 4;  // no other warpgroup fills the gaps between slices

  // The grid is (expert tiles, token tiles, split).
  static __device__ __forceinline__ int first_expert() { return blockIdx.x * experts; }
  static __device__ __forceinline__ int first_token() { return blockIdx.y * tokens; }

  // Within the tile: where a warpgroup's sums start, and where a thread's do.
  static __device__ __forceinline__ int group_token(int warp) { return warp / 4 / ExpertGroups * 64; }
  static __device__ __forceinline__ int group_expert(int warp) { return warp / 4 % ExpertGroups * GroupExperts; }
  static __device__ __forceinline__ int token_of(int warp) {
    return group_token(warp) + warp % 4 * 16 + threadIdx.x % 32 / 4;
  }
  static __device__ __forceinline__ int expert_of(int warp) { return group_expert(warp) + threadIdx.x % 4 * 2; }

  // How far sums[4 four] lies from a thread's first sum.
  static __device__ constexpr int tokens_down(int /*four*/) { return 0; }
  static __device__ constexpr int experts_right(int four) { return 8 * four; }

  // What whole logits need ahead of for_each_pair.
  template <int Count>
  static __device__ __forceinline__ void gather_pairs(float (&/*own*/)[Count]) {}

  // Calls visit(tokens down, experts to the right, a sum, its right neighbour).
  template <int Count, class Visit>
  static __device__ __forceinline__ void for_each_pair(float (&own)[Count], Visit visit) {
#pragma unroll
    for (int i = 0; i < Count; i += 2) visit(i % 4 * 4, experts_right(i / 4), own[i], own[i + 1]);
  }
};

// With the experts as wgmma's A and the tokens as its B, a thread holds two experts of many tokens.
template <class Tile>
struct TransposedTile : Tile {
  static_assert(Tile::sums == 32);
  static constexpr bool is_transposed = true;

  static __device__ __forceinline__ int token_of(int warp) { return Tile::group_token(warp) + threadIdx.x % 4 * 2; }

  static __device__ constexpr int tokens_down(int four) { return 8 * four; }
  static __device__ constexpr int experts_right(int /*four*/) { return 0; }

  template <int Count, class Visit>
  static __device__ __forceinline__ void for_each_pair(float (&own)[Count], Visit visit) {
#pragma unroll
    for (int i = 0; i < Count; i += 4) {
      visit(tokens_down(i / 4), 0, own[i], own[i + 2]);
      visit(tokens_down(i / 4) + 1, 0, own[i + 1], own[i + 3]);
    }
  }
};

// A has 64 rows, but B nearly any number. So these tiles fill the GPU at batch sizes that lie between the others'.
template <int ExpertGroups, int Tokens>
struct FittedTile : TransposedTile<WgmmaTile<1, ExpertGroups, 64>> {
  static constexpr int tokens = Tokens;
  static constexpr int sums = Tokens / 2;
  static constexpr bool borrows_registers = ExpertGroups > 1;

  static __device__ __forceinline__ int first_token() { return blockIdx.y * tokens; }

  // Once gathered.
  static __device__ __forceinline__ int expert_of(int warp) {
    return 16 * warp + threadIdx.x % 32 / 8 * 2 + threadIdx.x / 4 % 2 * 8;
  }

  // A lane's experts are 8 apart, so it trades one of them with the lane that has their neighbours.
  static __device__ __forceinline__ void gather_pairs(float (&own)[sums]) {
    const bool odd = threadIdx.x / 4 % 2 != 0;
#pragma unroll
    for (int token = 0; token < sums / 2; ++token) {
      float& first = own[token / 2 * 4 + token % 2];
      float& second = own[token / 2 * 4 + token % 2 + 2];
      const float traded = __shfl_xor_sync(ptx::all_lanes, odd ? first : second, 4);
      first = odd ? traded : first;
      second = odd ? second : traded;
    }
  }
};

// For fp32 weights, which a warpgroup splits into terms in its registers (term_registers.cuh). Only A can come from
// there. The terms leave room for 64 by 64 sums.
template <class Tile>
struct SplittingTile : TransposedTile<Tile> {
  static constexpr bool splits_terms = true;
  static constexpr int slice_stages = 2;
  static constexpr bool borrows_registers = Tile::threads > 256;
  static constexpr bool doubles_slices = false;

  static __device__ __forceinline__ int expert_of(int warp) {
    return Tile::group_expert(warp) + warp % 4 * 16 + threadIdx.x % 32 / 4 * 2;
  }
};

template <int Count>
__device__ __forceinline__ void add_sums(float (&to)[Count], const float (&from)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i) to[i] += from[i];
}

}  // namespace routerlab::kernels
