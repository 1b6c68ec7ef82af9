// What the wgmma kernels are given, and the shape of a tile.
#pragma once

#include "kernels/route/gate/gate_problem.h"
#include "kernels/route/operands.h"
#include "kernels/route/wgmma/slice_ring.cuh"

namespace routerlab::kernels {

struct WgmmaProblem {
  CUtensorMap hidden_map;
  CUtensorMap weight_map;  // with three terms, their matrices follow each other
  RingShape hidden_ring, weight_ring;
  int tokens, experts, slices, slices_per_part;
  int terms;
  int grid_tokens;   // padded to whole tiles and clusters. A grid with fewer rows takes them in rounds
  int stream_parts;  // that pass through one pair of rings
  int stream_bytes;  // of those rings
  PartSums parts;    // null unless a second kernel adds them
  float* mailbox;
  LogitsOutput output;
  GateProblem gate;
};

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
  static constexpr int pass_experts = ExpertGroups * GroupExperts;
  static constexpr int experts = Passes * pass_experts;
  static constexpr int multiplying_warps = 4 * TokenGroups * ExpertGroups;
  static constexpr int threads = 32 * (multiplying_warps + 4);
  static constexpr int sums = GroupExperts / 2;  // of one thread
  static constexpr int second_pass_bytes = (Passes - 1) * tokens * pass_experts * sizeof(float);
  static constexpr bool borrows_registers = multiplying_warps > 4 && sums > 32;  // from the warpgroup that only copies
  static constexpr bool takes_rounds = TokenGroups == 2;
  static constexpr bool doubles_slices = multiplying_warps == 4;  // no other warpgroup fills the gaps between slices

  // The grid is (expert tiles, token tiles, split).
  static __device__ __forceinline__ int first_expert() { return blockIdx.x * experts; }
  static __device__ __forceinline__ int first_token() { return blockIdx.y * tokens; }
  static __device__ __forceinline__ int round_tokens() { return gridDim.y * tokens; }

  // Within the tile: where a warpgroup's sums start, and where a thread's do.
  static __device__ __forceinline__ int group_token(int warp) { return warp / 4 / ExpertGroups * 64; }
  static __device__ __forceinline__ int group_expert(int warp) { return warp / 4 % ExpertGroups * GroupExperts; }
  static __device__ __forceinline__ int token_of(int warp) {
    return group_token(warp) + warp % 4 * 16 + threadIdx.x % 32 / 4;
  }
  static __device__ __forceinline__ int expert_of(int warp) { return group_expert(warp) + threadIdx.x % 4 * 2; }
};

}  // namespace routerlab::kernels
