// The k largest keys of a row in shared memory, found by one warp. A row is made of chunks of 32 experts, and a lane
// takes one key of each chunk.
#pragma once

#include "kernels/common/ptx.cuh"
#include "kernels/route/order/score_math.h"

namespace routerlab::kernels {

constexpr int chunk_words = 36;  // the gaps put neighbouring chunks into different banks

__device__ __forceinline__ uint32_t key_place(uint32_t expert) { return expert + expert / 32 * (chunk_words - 32); }

struct Choice {
  int expert;  // in each lane below k, of that rank
  uint32_t key;
  uint32_t largest_key;
};

// Right for any keys: each round finds the largest key, then the lowest expert that has it. It spoils the row.
static __device__ __noinline__ Choice top_k_with_ties(uint32_t* keys, int chunks, int top_k) {
  const int lane = threadIdx.x % 32;
  Choice choice{0, score::no_key, score::no_key};
  __syncwarp();
#pragma unroll 1
  for (int slot = 0; slot < top_k; ++slot) {
    Choice own{max_experts, score::no_key, 0};
#pragma unroll 4
    for (int chunk = 0; chunk < chunks; ++chunk) {
      const uint32_t key = keys[chunk * chunk_words + lane];
      if (key > own.key) own = {32 * chunk + lane, key, 0};
    }
    const uint32_t best = __reduce_max_sync(ptx::all_lanes, own.key);
    const int expert = __reduce_min_sync(ptx::all_lanes, own.key == best ? own.expert : max_experts);
    if (expert % 32 == lane) keys[key_place(expert)] = score::no_key;
    if (lane == slot) choice = {expert, best, choice.largest_key};
    if (slot == 0) choice.largest_key = best;
  }
  return choice;
}

// Looks at the chunks chunk_of(0) to chunk_of(Chunks - 1).
//
// Each lane sorts its best few keys, so that a round waits for one warp-wide maximum and nothing else. That bets on
// there being no tie and on no lane running out of sorted keys. Returns false if the bet is lost.
template <int Chunks, class ChunkOf>
__device__ __forceinline__ bool top_k_without_ties(const uint32_t* keys, ChunkOf chunk_of, int top_k, Choice& choice) {
  constexpr int depth = Chunks <= 5 ? Chunks : Chunks <= 12 ? 5 : 7;
  const int lane = threadIdx.x % 32;
  uint32_t sorted[depth + 1] = {};
#pragma unroll
  for (int j = 0; j < Chunks; ++j) {
    uint32_t sinking = keys[chunk_of(j) * chunk_words + lane];
#pragma unroll
    for (int place = 0; place < depth && place <= j; ++place) {
      const uint32_t held = sorted[place];
      sorted[place] = max(held, sinking);
      sinking = min(held, sinking);
    }
  }

  choice.key = score::no_key;
  uint32_t slot_holders = 1;
  bool lost = false;
  const auto round = [&](int slot) {
    const uint32_t best = __reduce_max_sync(ptx::all_lanes, sorted[0]);
    const bool holds = sorted[0] == best;
#pragma unroll
    for (int place = 0; place < depth; ++place) sorted[place] = holds ? sorted[place + 1] : sorted[place];
    const uint32_t holders = __ballot_sync(ptx::all_lanes, holds);
    lost |= sorted[0] == best;
    if (slot == 0) choice.largest_key = best;
    if (lane == slot) {
      choice.key = best;
      slot_holders = holders;
    }
  };
  // The usual k take no branch between rounds.
  int slot = 0;
  if (top_k >= 4) {
#pragma unroll
    for (; slot < 4; ++slot) round(slot);
    if (top_k >= 8) {
#pragma unroll
      for (; slot < 8; ++slot) round(slot);
    }
  }
#pragma unroll 1
  for (; slot < top_k; ++slot) round(slot);
  lost |= (slot_holders & (slot_holders - 1)) != 0;
  if constexpr (depth < Chunks) lost |= sorted[0] == score::no_key;

  const int holder = 31 - __clz(slot_holders);
  int chunk = chunk_of(0);
#pragma unroll
  for (int j = 1; j < Chunks; ++j) chunk = keys[chunk_of(j) * chunk_words + holder] == choice.key ? chunk_of(j) : chunk;
  choice.expert = 32 * chunk + holder;
  return !__any_sync(ptx::all_lanes, lost);
}

}  // namespace routerlab::kernels
