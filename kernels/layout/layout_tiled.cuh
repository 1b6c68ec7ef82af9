// The layout of a large batch, as a counting sort in two launches. Each block takes a run of pairs. The first launch
// counts them by expert. In the second, a block adds up the counts to learn where its share of each expert starts, and
// places its pairs a tile at a time. Atomics only ever add up counts, so their order cannot show.
#pragma once

#include "kernels/layout/layout_problem.cuh"

namespace routerlab::kernels {

constexpr int tile_pairs = 1024;  // and threads, of which one keeps each expert
constexpr int tile_warps = tile_pairs / 32;
constexpr int max_layout_blocks = 128;
static_assert(max_experts <= tile_pairs && max_ranks <= tile_pairs);

struct LayoutSplit {
  int block_pairs;  // whole tiles
  int block_tokens;
  int32_t* expert_counts;  // [blocks, E]
  int32_t* rank_counts;    // [blocks, R]
};

// Threads in rows of `columns`. Those left over have no place.
struct ThreadGrid {
  __device__ explicit ThreadGrid(int columns)
      : rows(tile_pairs / columns), row(threadIdx.x / columns), column(threadIdx.x % columns) {}
  __device__ bool has_place() const { return row < rows; }
  int rows, row, column;
};

__global__ void __launch_bounds__(tile_pairs)
    layout_count_kernel(const __grid_constant__ LayoutProblem problem, LayoutSplit split) {
  __shared__ int32_t for_expert[max_experts];
  __shared__ int32_t for_rank[max_ranks];
  ptx::launch_dependents();
  const ExpertPlacement& placed = problem.placed;
  const int thread = threadIdx.x;
  const int block = blockIdx.x;
  const ThreadGrid grid(placed.ranks);
  const RankExperts experts(placed, grid.column);
  if (thread < placed.experts) for_expert[thread] = 0;
  if (thread < placed.ranks) for_rank[thread] = 0;
  __syncthreads();
  ptx::wait_for_producer();

  const int end_pair = min(problem.pairs, (block + 1) * split.block_pairs);
  for (int pair = block * split.block_pairs + thread; pair < end_pair; pair += tile_pairs) {
    const int32_t id = problem.ids[pair];
    if (placed.is_expert(id)) atomicAdd(&for_expert[id], 1);
  }
  const int end_token = grid.has_place() ? min(problem.tokens, (block + 1) * split.block_tokens) : 0;
  int marked = 0;
  for (int token = block * split.block_tokens + grid.row; token < end_token; token += grid.rows)
    marked += mark_token(problem, token, grid.column, experts);
  if (marked > 0) atomicAdd(&for_rank[grid.column], marked);
  __syncthreads();
  if (thread < placed.experts) split.expert_counts[block * placed.experts + thread] = for_expert[thread];
  if (thread < placed.ranks) split.rank_counts[block * placed.ranks + thread] = for_rank[thread];
}

struct ColumnSums {
  int all = 0;
  int earlier = 0;  // of the blocks before this one
};

// This thread's part of one column of counts.
__device__ __forceinline__ ColumnSums sum_column(const int32_t* counts, int columns, const ThreadGrid& grid) {
  constexpr int batch = 16;  // loads in flight
  const int blocks = grid.has_place() ? gridDim.x : 0;
  ColumnSums sums;
#pragma unroll 1
  for (int first = grid.row; first < blocks; first += batch * grid.rows) {
    int loaded[batch];
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      const int block = first + i * grid.rows;
      loaded[i] = block < blocks ? counts[block * columns + grid.column] : 0;
    }
#pragma unroll
    for (int i = 0; i < batch; ++i) {
      sums.all += loaded[i];
      sums.earlier += first + i * grid.rows < static_cast<int>(blockIdx.x) ? loaded[i] : 0;
    }
  }
  return sums;
}

// The sum of `value` over the threads before this one, and in `total` over all.
__device__ __forceinline__ int scan_block(int value, int (&warp_sums)[tile_warps], int& total) {
  const int lane = threadIdx.x % 32;
  const int warp = threadIdx.x / 32;
  int sum = value;
#pragma unroll
  for (int step = 1; step < 32; step *= 2) {
    const int below = __shfl_up_sync(ptx::all_lanes, sum, step);
    if (lane >= step) sum += below;
  }
  if (lane == 31) warp_sums[warp] = sum;
  __syncthreads();
  total = __reduce_add_sync(ptx::all_lanes, warp_sums[lane]);
  return __reduce_add_sync(ptx::all_lanes, lane < warp ? warp_sums[lane] : 0) + sum - value;
}

// The routed lanes that have this lane's id. A vote for each bit is quicker than match.any on many distinct values.
__device__ __forceinline__ uint32_t lanes_with(int32_t id, bool routed, int experts) {
  uint32_t lanes = __ballot_sync(ptx::all_lanes, routed);
  for (int bit = 1; bit < experts; bit *= 2) {
    const uint32_t set = __ballot_sync(ptx::all_lanes, (id & bit) != 0);
    lanes &= (id & bit) != 0 ? set : ~set;
  }
  return lanes;
}

__device__ __forceinline__ uint32_t add_bytes(uint32_t word, uint32_t sum) { return __dp4a(word, 0x01010101U, sum); }

__global__ void __launch_bounds__(tile_pairs)
    layout_place_kernel(const __grid_constant__ LayoutProblem problem, LayoutSplit split) {
  // A tile's pairs for each expert: a byte for each warp, four warps to a word.
  __shared__ uint32_t warp_counts[tile_warps / 4][max_experts];
  __shared__ int32_t totals[tile_pairs];
  __shared__ int32_t next_place[tile_pairs];
  __shared__ int32_t rank_totals[tile_pairs];
  __shared__ int warp_sums[tile_warps];
  ptx::launch_dependents();
  const ExpertPlacement& placed = problem.placed;
  const LayoutTables& tables = problem.tables;
  const int thread = threadIdx.x;
  const int warp = thread / 32;
  const bool keeps_expert = thread < placed.experts;
  const ThreadGrid by_expert(placed.experts);
  const ThreadGrid by_rank(placed.ranks);
  totals[thread] = next_place[thread] = rank_totals[thread] = 0;
  if (keeps_expert) {
    for (auto& counts : warp_counts) counts[thread] = 0;
  }
  __syncthreads();
  ptx::wait_for_producer();

  const int first_pair = blockIdx.x * split.block_pairs;
  const int end_pair = min(problem.pairs, first_pair + split.block_pairs);
  int32_t coming_id = no_expert;
  float coming_weight = 0;
  const auto fetch = [&](int pair) {
    coming_id = pair < end_pair ? problem.ids[pair] : no_expert;
    coming_weight = pair < end_pair ? problem.weights[pair] : 0.0F;
  };
  fetch(first_pair + thread);

  const ColumnSums sums = sum_column(split.expert_counts, placed.experts, by_expert);
  if (sums.all > 0) atomicAdd(&totals[by_expert.column], sums.all);
  if (sums.earlier > 0) atomicAdd(&next_place[by_expert.column], sums.earlier);
  const bool writes_counts = blockIdx.x == 0;
  if (writes_counts) {
    const int marked = sum_column(split.rank_counts, placed.ranks, by_rank).all;
    if (marked > 0) atomicAdd(&rank_totals[by_rank.column], marked);
  }
  __syncthreads();
  int routed_pairs = 0;
  const int offset = scan_block(totals[thread], warp_sums, routed_pairs);
  next_place[thread] += offset;
  if (writes_counts && keeps_expert) write_expert(problem, thread, offset, totals[thread]);
  if (writes_counts && thread < placed.ranks) tables.tokens_per_rank[thread] = rank_totals[thread];

  for (int tile = first_pair; tile < end_pair; tile += tile_pairs) {
    const int pair = tile + thread;
    const int32_t id = coming_id;
    const float weight = coming_weight;
    fetch(pair + tile_pairs);
    const bool routed = placed.is_expert(id);
    const uint32_t peers = lanes_with(id, routed, placed.experts);
    uint32_t ahead = __popc(peers & ((1U << thread % 32) - 1));
    if (routed && ahead == 0) reinterpret_cast<uint8_t*>(&warp_counts[warp / 4][id])[warp % 4] = __popc(peers);
    __syncthreads();

    int place = -1;
    if (routed) {
      for (int word = 0; word < warp / 4; ++word) ahead = add_bytes(warp_counts[word][id], ahead);
      ahead = add_bytes(warp_counts[warp / 4][id] & ((1U << 8 * (warp % 4)) - 1), ahead);
      place = next_place[id] + static_cast<int>(ahead);
      tables.gather[place] = pair;
      tables.gate_scales[place] = weight;
    }
    if (pair < end_pair) tables.scatter[pair] = place;
    if (pair < end_pair && pair >= routed_pairs) {
      tables.gather[pair] = -1;
      tables.gate_scales[pair] = 0;
    }
    if (tile + tile_pairs >= end_pair) break;

    __syncthreads();
    if (keeps_expert) {
      for (auto& counts : warp_counts) {
        next_place[thread] = static_cast<int>(add_bytes(counts[thread], next_place[thread]));
        counts[thread] = 0;
      }
    }
    __syncthreads();
  }
}

}  // namespace routerlab::kernels
