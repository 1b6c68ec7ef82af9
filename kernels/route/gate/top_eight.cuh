// The best 8 of four groups without rounds. Each group's second key bounds the eighth from below, which leaves a dozen
// candidates or so. A lane takes one of them and counts the larger ones, and that count is its slot.
#pragma once

#include "kernels/route/gate/warp_groups.cuh"

namespace routerlab::kernels {

struct alignas(16) TopEightScratch {
  uint32_t keys[32];
  int experts[32];
  float scores[8];  // by slot
};

struct Counted {
  int expert;
  int slot;  // 8 or more in the lanes without one
  float score, sum;
};

// Returns false for a tie, or for more candidates than lanes.
__device__ __forceinline__ bool count_top_eight(const uint32_t* keys, const float* scores, const RankedGroups& groups,
                                                TopEightScratch& scratch, Counted& counted) {
  const int lane = threadIdx.x % 32;
  scratch.keys[lane] = score::no_key;
  scratch.experts[lane] = 0;
  __syncwarp();
  uint32_t own_keys[4];
#pragma unroll
  for (int rank = 0; rank < 4; ++rank) own_keys[rank] = keys[group_of_rank(groups.order, rank) * chunk_words + lane];
  int candidates = 0;
#pragma unroll
  for (int rank = 0; rank < 4; ++rank) {
    const bool stands = own_keys[rank] >= groups.least_key;
    const uint32_t standing = __ballot_sync(ptx::all_lanes, stands);
    const int place = candidates + __popc(standing & ((1U << lane) - 1));
    if (stands && place < 32) {
      scratch.keys[place] = own_keys[rank];
      scratch.experts[place] = 32 * group_of_rank(groups.order, rank) + lane;
    }
    candidates += __popc(standing);
  }
  __syncwarp();

  const uint32_t key = scratch.keys[lane];
  counted.expert = scratch.experts[lane];
  counted.score = scores[counted.expert];
  const auto larger_of_sixteen = [&](int first) {
    int larger[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint4 four = reinterpret_cast<const uint4*>(scratch.keys + first)[i];
      larger[i] = (four.x > key) + (four.y > key) + (four.z > key) + (four.w > key);
    }
    return (larger[0] + larger[1]) + (larger[2] + larger[3]);
  };
  counted.slot = larger_of_sixteen(0);
  if (__builtin_expect(candidates > 16, 0)) counted.slot += larger_of_sixteen(16);
  // Equal keys share a slot, and leave the next one empty.
  const uint32_t taken = __reduce_or_sync(ptx::all_lanes, counted.slot <= 8 ? 1U << counted.slot : 0);
  const bool settled = taken == 0x1FF && candidates <= 32;
  if (settled && counted.slot < 8) scratch.scores[counted.slot] = counted.score;
  __syncwarp();
  const auto sum_of = [](float4 four) { return (four.x + four.y) + (four.z + four.w); };
  const auto* by_slot = reinterpret_cast<const float4*>(scratch.scores);
  counted.sum = sum_of(by_slot[0]) + sum_of(by_slot[1]);
  return settled;
}

}  // namespace routerlab::kernels
