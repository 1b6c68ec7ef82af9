// The layout of a small batch. A pair's place in expert order is the number of pairs that sort before it, and an
// expert's offset is the number of smaller ids. So a warp for each pair, and one for each expert, reads every id and
// counts. That is quadratic work, but no warp waits for another: the kernel is one load deep.
#pragma once

#include "kernels/layout/layout.h"
#include "kernels/layout/layout_problem.cuh"

namespace routerlab::kernels {

constexpr int direct_threads = 256;
constexpr int direct_warps = direct_threads / 32;

constexpr int warp_step = 32 * 4;  // keys that a warp compares at once
constexpr int pair_bits = 16;
static_assert(max_direct_pairs < 1 << pair_bits && max_experts < 1 << (31 - pair_bits));

constexpr int loads_in_flight = 4;
constexpr int block_step = loads_in_flight * direct_threads;  // keys that a block stages at once

constexpr size_t staged_bytes(int pairs) { return ceil_div(pairs, block_step) * block_step * sizeof(int32_t); }

// Keys rise in expert order. Every id that is no expert counts as E, so that its pairs sort last.
__device__ __forceinline__ int32_t sort_key(uint32_t expert, int pair) {
  return static_cast<int32_t>(expert << pair_bits | pair);
}

__device__ __forceinline__ void stage_keys(const LayoutProblem& problem, int32_t* keys) {
  const uint32_t experts = problem.placed.experts;
#pragma unroll 1
  for (int start = 0; start < problem.pairs; start += block_step) {
    const int first = start + static_cast<int>(threadIdx.x);
    uint32_t ids[loads_in_flight];
#pragma unroll
    for (int i = 0; i < loads_in_flight; ++i) {
      const int pair = first + i * direct_threads;
      ids[i] = pair < problem.pairs ? problem.ids[pair] : no_expert;
    }
#pragma unroll
    for (int i = 0; i < loads_in_flight; ++i) {
      const int pair = first + i * direct_threads;
      keys[pair] = sort_key(min(ids[i], experts), pair);
    }
  }
  __syncthreads();
}

// On all lanes. A difference's sign bit is added in one instruction, where a comparison's result takes two.
__device__ __forceinline__ int count_below(const int32_t* keys, int pairs, int32_t limit) {
  const auto below = [limit](int32_t key) { return static_cast<uint32_t>(key - limit) >> 31; };
  const int4* own = reinterpret_cast<const int4*>(keys) + threadIdx.x % 32;
  uint32_t count = 0;
#pragma unroll 4
  for (int first = 0; first < pairs; first += warp_step) {
    const int4 four = own[first / 4];
    count += below(four.x) + below(four.y) + below(four.z) + below(four.w);
  }
  return static_cast<int>(__reduce_add_sync(ptx::all_lanes, count));
}

__device__ __forceinline__ void place_pair(const LayoutProblem& problem, const int32_t* keys, int pair, float weight) {
  const int32_t key = keys[pair];
  const int place = count_below(keys, problem.pairs, key);
  if (threadIdx.x % 32 != 0) return;
  // The pairs without an expert fill the tail.
  const bool routed = problem.placed.is_expert(key >> pair_bits);
  problem.tables.scatter[pair] = routed ? place : -1;
  problem.tables.gather[place] = routed ? pair : -1;
  problem.tables.gate_scales[place] = routed ? weight : 0.0F;
}

__device__ __forceinline__ void count_expert(const LayoutProblem& problem, const int32_t* keys, int expert) {
  const int start = count_below(keys, problem.pairs, sort_key(expert, 0));
  const int end = count_below(keys, problem.pairs, sort_key(expert + 1, 0));
  if (threadIdx.x % 32 == 0) write_expert(problem, expert, start, end - start);
}

__device__ __forceinline__ void count_rank(const LayoutProblem& problem, int rank) {
  const RankExperts experts(problem.placed, rank);
  ptx::wait_for_producer();
  int count = 0;
  for (int first = 0; first < problem.tokens; first += direct_threads) {
    const int token = first + threadIdx.x;
    count += __syncthreads_count(token < problem.tokens && mark_token(problem, token, rank, experts));
  }
  if (threadIdx.x == 0) problem.tables.tokens_per_rank[rank] = count;
}

// A block for each rank, then a warp for each expert, then a warp for each pair.
__global__ void __launch_bounds__(direct_threads, 4)
    layout_direct_kernel(const __grid_constant__ LayoutProblem problem) {
  extern __shared__ __align__(16) int32_t keys[];
  ptx::launch_dependents();
  const int block = blockIdx.x;
  if (block < problem.placed.ranks) return count_rank(problem, block);
  const int expert = (block - problem.placed.ranks) * direct_warps + static_cast<int>(threadIdx.x / 32);
  const int pair = expert - problem.placed.experts;
  const bool has_pair = pair >= 0 && pair < problem.pairs;
  ptx::wait_for_producer();
  const float weight = has_pair ? problem.weights[pair] : 0.0F;
  stage_keys(problem, keys);
  if (has_pair) {
    place_pair(problem, keys, pair, weight);
  } else if (pair < 0) {
    count_expert(problem, keys, expert);
  }
}

}  // namespace routerlab::kernels
