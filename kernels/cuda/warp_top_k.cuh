// The k largest keys of a warp. Lane l holds experts l, l + 32, l + 64 and so on.
#pragma once

#include "kernels/common/score_math.h"
#include "kernels/cuda/ptx.cuh"

namespace routerlab::kernels {

// One lane's keys in shared memory, where they can be read with wide loads.
template <int PerLane>
struct alignas(PerLane % 4 == 0   ? 16
               : PerLane % 2 == 0 ? 8
                                  : 4) LaneKeys {
  uint32_t key[PerLane];
};

// Right for any keys: each round finds the largest key, then the lowest expert that has it.
template <int PerLane>
__device__ __noinline__ int top_k_with_ties(LaneKeys<PerLane> keys, int top_k) {
  const int lane = threadIdx.x % 32;
  int chosen = 0;
#pragma unroll 1
  for (int slot = 0; slot < top_k; ++slot) {
    uint32_t best = score::no_key;
#pragma unroll
    for (const uint32_t key : keys.key) best = max(best, key);
    best = __reduce_max_sync(ptx::all_lanes, best);
    int expert = max_experts;
#pragma unroll
    for (int j = PerLane - 1; j >= 0; --j) expert = keys.key[j] == best ? 32 * j + lane : expert;
    expert = __reduce_min_sync(ptx::all_lanes, expert);
#pragma unroll
    for (int j = 0; j < PerLane; ++j) keys.key[j] = 32 * j + lane == expert ? score::no_key : keys.key[j];
    if (lane == slot) chosen = expert;
  }
  return chosen;
}

// Returns, in each lane below k, the expert of that rank.
//
// Each lane sorts its best few keys, so that a round waits for one warp-wide maximum and nothing else. That bets on
// there being no tie and on no lane running out of sorted keys. A lost bet is seen at the end, and done again slowly.
template <int PerLane>
__device__ __forceinline__ int warp_top_k(const LaneKeys<PerLane>& keys, int top_k, LaneKeys<PerLane>* scratch) {
  constexpr int depth = PerLane <= 5 ? PerLane : PerLane <= 8 ? 5 : 7;
  const int lane = threadIdx.x % 32;
  scratch[lane] = keys;
  uint32_t sorted[depth + 1] = {};
#pragma unroll
  for (int j = 0; j < PerLane; ++j) {
    uint32_t sinking = keys.key[j];
#pragma unroll
    for (int place = 0; place < depth && place <= j; ++place) {
      const uint32_t held = sorted[place];
      sorted[place] = max(held, sinking);
      sinking = min(held, sinking);
    }
  }

  uint32_t slot_key = score::no_key;
  uint32_t slot_holders = 1;
  bool bet_lost = false;
#pragma unroll 2
  for (int slot = 0; slot < top_k; ++slot) {
    const uint32_t best = __reduce_max_sync(ptx::all_lanes, sorted[0]);
    const bool holds = sorted[0] == best;
#pragma unroll
    for (int place = 0; place < depth; ++place) sorted[place] = holds ? sorted[place + 1] : sorted[place];
    const uint32_t holders = __ballot_sync(ptx::all_lanes, holds);
    bet_lost |= sorted[0] == best;
    if (lane == slot) {
      slot_key = best;
      slot_holders = holders;
    }
  }
  bet_lost |= (slot_holders & (slot_holders - 1)) != 0;
  if constexpr (depth < PerLane) bet_lost |= sorted[0] == score::no_key;

  __syncwarp();
  const int holder = 31 - __clz(slot_holders);
  const LaneKeys<PerLane> held = scratch[holder];
  int expert = holder;
#pragma unroll
  for (int j = 1; j < PerLane; ++j) expert = held.key[j] == slot_key ? 32 * j + holder : expert;
  if (__any_sync(ptx::all_lanes, bet_lost)) expert = top_k_with_ties(keys, top_k);
  return expert;
}

}  // namespace routerlab::kernels
