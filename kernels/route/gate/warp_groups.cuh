// The cut to the best groups of a row of keys in shared memory, done by one warp.
#pragma once

#include "kernels/route/gate/gate_problem.h"
#include "kernels/route/gate/warp_top_k.cuh"

namespace routerlab::kernels {

struct TopTwo {
  uint32_t largest = score::no_key;
  uint32_t second = score::no_key;

  static __device__ __forceinline__ TopTwo of(uint32_t a, uint32_t b) { return {max(a, b), min(a, b)}; }

  __device__ __forceinline__ TopTwo with(TopTwo other) const {
    return {max(largest, other.largest), max(max(second, other.second), min(largest, other.largest))};
  }

  __device__ __forceinline__ TopTwo with_lane(int distance) const {
    return with(
        {__shfl_xor_sync(ptx::all_lanes, largest, distance), __shfl_xor_sync(ptx::all_lanes, second, distance)});
  }
};

// A tie goes to the lower group.
__device__ __forceinline__ bool outranks(int group, uint32_t key, int other_group, uint32_t other_key) {
  return key > other_key - (group < other_group);
}

// Replaces the keys of the groups that are not kept with no_key.
template <int Chunks>
__device__ __forceinline__ void drop_groups(const GateProblem& gate, uint32_t* keys) {
  const int lane = threadIdx.x % 32;
  const int group_lanes = 1 << gate.group_lane_bits;
  const int group = lane >> gate.group_lane_bits;
  const int members = group < gate.groups ? gate.group_size : 0;
  TopTwo top;
#pragma unroll 4
  for (int member = lane & (group_lanes - 1); member < members; member += group_lanes) {
    top = top.with({keys[key_place(group * members + member)]});
  }
#pragma unroll 1
  for (int distance = 1; distance < group_lanes; distance *= 2) top = top.with_lane(distance);
  const uint32_t key = members > 0 ? score::group_key(gate.group_score, top.largest, top.second) : score::no_key;
  int rank = 0;
#pragma unroll 1
  for (int first = 0; first < gate.groups; first += 8) {
#pragma unroll
    for (int other = first; other < first + 8; ++other) {
      const uint32_t other_key = __shfl_sync(ptx::all_lanes, key, other << gate.group_lane_bits);
      rank += other < gate.groups && outranks(other, other_key, group, key);
    }
  }
  const uint32_t kept = __ballot_sync(ptx::all_lanes, rank < gate.top_groups);
  __syncwarp();
#pragma unroll(Chunks <= 8 ? Chunks : 4)
  for (int chunk = 0; chunk < Chunks; ++chunk) {
    const uint32_t its_group = (32 * chunk + lane) * gate.group_reciprocal >> 20;
    if ((kept >> (its_group << gate.group_lane_bits & 31) & 1) == 0) keys[chunk * chunk_words + lane] = score::no_key;
  }
  __syncwarp();
}

struct RankedGroups {
  uint32_t order;      // bits 4 r to 4 r + 3 hold the group of rank r
  uint32_t least_key;  // the best four groups have at least 8 keys this large
};

// For 8 groups that are a chunk each.
__device__ __forceinline__ RankedGroups rank_eight_groups(GroupScore kind, const uint32_t* keys) {
  const int group = threadIdx.x % 32 / 4;
  const int quarter = threadIdx.x % 4;
  const auto* own = reinterpret_cast<const uint4*>(keys + group * chunk_words + quarter * 8);
  const auto top_of = [](uint4 four) { return TopTwo::of(four.x, four.y).with(TopTwo::of(four.z, four.w)); };
  const TopTwo top = top_of(own[0]).with(top_of(own[1])).with_lane(1).with_lane(2);
  const uint32_t key = score::group_key(kind, top.largest, top.second);
  // Each of a group's four lanes holds it against two others.
  const auto beaten_by = [&](int other) {
    return __ballot_sync(ptx::all_lanes, outranks(other, __shfl_sync(ptx::all_lanes, key, 4 * other), group, key));
  };
  const uint32_t own_lanes = 0xFU << 4 * group;
  const int rank = __popc(beaten_by(quarter) & own_lanes) + __popc(beaten_by(quarter + 4) & own_lanes);
  return {__reduce_or_sync(ptx::all_lanes, static_cast<uint32_t>(group) << 4 * rank),
          __reduce_min_sync(ptx::all_lanes, rank < 4 ? top.second : ~0U)};
}

__device__ __forceinline__ int group_of_rank(uint32_t ranked, int rank) { return ranked >> 4 * rank & 7; }

__device__ __forceinline__ void drop_last_four_groups(uint32_t ranked, uint32_t* keys) {
  __syncwarp();
  for (int rank = 4; rank < 8; ++rank)
    keys[group_of_rank(ranked, rank) * chunk_words + threadIdx.x % 32] = score::no_key;
}

}  // namespace routerlab::kernels
