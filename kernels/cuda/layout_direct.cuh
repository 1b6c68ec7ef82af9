// The layout of a small batch. A pair's place in expert order is the number of pairs that sort before it, and an
// expert's offset is the number of smaller ids. So a warp for each pair, and one for each expert, reads every id and
// counts. That is quadratic work, but no warp waits for another: the kernel is one load deep.
#pragma once

#include "kernels/cuda/layout_problem.cuh"

namespace routerlab::kernels {

constexpr int direct_threads = 256;
constexpr int direct_warps = direct_threads / 32;

constexpr int warp_step = 32 * 4;  // ids that a warp compares at once

__host__ __device__ constexpr int staged_ids(int pairs) { return (pairs + warp_step - 1) / warp_step * warp_step; }

// Ids are unsigned from here on, so that -1, and the padding after the last pair, sort after every expert.
__device__ __forceinline__ void stage_ids(const LayoutProblem& problem, uint32_t* staged) {
  constexpr int batch = 4;  // loads in flight
  const int end = staged_ids(problem.pairs);
#pragma unroll 1
  for (int first = threadIdx.x; first < end; first += batch * direct_threads) {
    int32_t ids[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      const int pair = first + i * direct_threads;
      ids[i] = pair < problem.pairs ? problem.ids[pair] : no_expert;
    }
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      if (first + i * direct_threads < end) staged[first + i * direct_threads] = ids[i];
    }
  }
  __syncthreads();
}

// The sum of `term(id, pair)` over every staged id, on all lanes.
template <class Term>
__device__ __forceinline__ uint32_t sum_over_pairs(const uint32_t* staged, int pairs, Term term) {
  const int lane = threadIdx.x % 32;
  uint32_t sum = 0;
#pragma unroll 4
  for (int first = 0; first < pairs; first += warp_step) {
    const int pair = first + 4 * lane;
    const uint4 four = *reinterpret_cast<const uint4*>(staged + pair);
    sum += term(four.x, pair) + term(four.y, pair + 1) + term(four.z, pair + 2) + term(four.w, pair + 3);
  }
  return __reduce_add_sync(ptx::all_lanes, sum);
}

__device__ __forceinline__ uint64_t sort_key(uint32_t id, int pair) {
  return uint64_t{id} << 32 | static_cast<uint32_t>(pair);
}

__device__ __forceinline__ void place_pair(const LayoutProblem& problem, const uint32_t* staged, int pair,
                                           float weight) {
  const uint32_t id = staged[pair];
  const int place = sum_over_pairs(staged, problem.pairs, [&](uint32_t other_id, int other) {
    return sort_key(other_id, other) < sort_key(id, pair) ? 1U : 0U;
  });
  if (threadIdx.x % 32 != 0) return;
  // The pairs without an expert sort last, and so fill the tail.
  const bool routed = problem.placed.is_expert(id);
  problem.tables.scatter[pair] = routed ? place : -1;
  problem.tables.gather[place] = routed ? pair : -1;
  problem.tables.gate_scales[place] = routed ? weight : 0.0F;
}

__device__ __forceinline__ void count_expert(const LayoutProblem& problem, const uint32_t* staged, uint32_t expert) {
  // Two counts in one word, since there are fewer than 2^16 pairs.
  const uint32_t both = sum_over_pairs(staged, problem.pairs, [&](uint32_t id, int /*pair*/) {
    return id < expert ? 1U : id == expert ? 1U << 16 : 0U;
  });
  if (threadIdx.x % 32 == 0) write_expert(problem, expert, both & 0xFFFF, both >> 16);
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
  extern __shared__ __align__(16) uint32_t staged[];
  ptx::launch_dependents();
  const int block = blockIdx.x;
  if (block < problem.placed.ranks) return count_rank(problem, block);
  const int expert = (block - problem.placed.ranks) * direct_warps + static_cast<int>(threadIdx.x / 32);
  const int pair = expert - problem.placed.experts;
  const bool has_pair = pair >= 0 && pair < problem.pairs;
  ptx::wait_for_producer();
  const float weight = has_pair ? problem.weights[pair] : 0.0F;
  stage_ids(problem, staged);
  if (has_pair) {
    place_pair(problem, staged, pair, weight);
  } else if (pair < 0) {
    count_expert(problem, staged, expert);
  }
}

}  // namespace routerlab::kernels
