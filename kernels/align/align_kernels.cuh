// A warp owns one expert. Its block reads a tile of pairs, and marks those of its own experts in bitmaps, from which
// each warp reads its pairs off in rising order. Atomics only count and set bits, so their order cannot show.
//
// To learn where its expert starts, a warp needs every expert's count. If the batch is one tile, each block counts for
// itself, and the kernel is one load and one barrier deep. A longer batch is cut into spans, which a first launch
// counts.
#pragma once

#include "kernels/align/align_problem.cuh"
#include "kernels/common/ptx.cuh"

namespace routerlab::kernels {

constexpr int pairs_per_thread = 4;
constexpr int count_threads = 1024;

// Clears the counts, up to a whole number of a warp's loads, and copies the map.
template <int Threads>
__device__ __forceinline__ void set_up_counts(const Alignment& alignment, int32_t* counts, int32_t* map) {
  if (alignment.expert_map != nullptr && alignment.map_may_change) ptx::wait_for_producer();
#pragma unroll
  for (int first = 0; first < max_experts; first += Threads) {
    const int expert = first + threadIdx.x;
    counts[expert] = 0;
    if (alignment.expert_map != nullptr && expert < alignment.experts) map[expert] = alignment.expert_map[expert];
  }
}

// Calls visit(pair within the tile, expert) for this thread's pairs that have an expert.
template <int Threads, class Visit>
__device__ __forceinline__ void visit_tile(const AlignProblem& problem, const int32_t* map, int tile, Visit visit) {
  const uint32_t experts = problem.alignment.experts;
  uint32_t ids[pairs_per_thread];
#pragma unroll
  for (int i = 0; i < pairs_per_thread; ++i) {
    const int pair = tile + i * Threads + threadIdx.x;
    ids[i] = pair < problem.pairs ? problem.ids[pair] : no_expert;
  }
#pragma unroll
  for (int i = 0; i < pairs_per_thread; ++i) {
    if (problem.alignment.expert_map != nullptr && ids[i] < experts) ids[i] = map[ids[i]];
    if (ids[i] < experts) visit(i * Threads + threadIdx.x, ids[i]);
  }
}

__global__ void __launch_bounds__(count_threads) align_count_kernel(const __grid_constant__ AlignProblem problem) {
  __shared__ int32_t counts[max_experts];
  __shared__ int32_t map[max_experts];
  ptx::launch_dependents();
  set_up_counts<count_threads>(problem.alignment, counts, map);
  __syncthreads();
  ptx::wait_for_producer();

  const int span = blockIdx.x;
  const int end = min(problem.pairs, (span + 1) * problem.span_pairs);
  for (int tile = span * problem.span_pairs; tile < end; tile += count_threads * pairs_per_thread)
    visit_tile<count_threads>(problem, map, tile, [&](int, int expert) { atomicAdd(&counts[expert], 1); });
  __syncthreads();
  const int experts = problem.alignment.experts;
  if (static_cast<int>(threadIdx.x) < experts) problem.span_counts[span * experts + threadIdx.x] = counts[threadIdx.x];
}

// Adds every span's counts to `counts`. Returns the pairs of `own_expert` in the spans before this block's.
template <int Threads>
__device__ __forceinline__ int add_span_counts(const AlignProblem& problem, int32_t* counts, int own_expert) {
  const int experts = problem.alignment.experts;
  int earlier = 0;
  if (own_expert < experts) {
    for (int span = threadIdx.x % 32; span < static_cast<int>(blockIdx.y); span += 32)
      earlier += problem.span_counts[span * experts + own_expert];
  }
  const int rows = Threads / experts;
  const int row = threadIdx.x / experts;
  const int expert = threadIdx.x % experts;
  const int spans = row < rows ? gridDim.y : 0;
  int sum = 0;
#pragma unroll 4
  for (int span = row; span < spans; span += rows) sum += problem.span_counts[span * experts + expert];
  if (sum > 0) atomicAdd(&counts[expert], sum);
  return __reduce_add_sync(ptx::all_lanes, earlier);
}

struct BlockCounts {
  int before = 0;  // the blocks of lower experts
  int all = 0;
};

__device__ __forceinline__ BlockCounts count_blocks(const AlignProblem& problem, const int32_t* counts, int expert) {
  BlockCounts blocks;
#pragma unroll 2
  for (int first = 0; first < problem.alignment.experts; first += 4 * 32) {
    const int lowest = first + 4 * static_cast<int>(threadIdx.x % 32);
    const int4 loaded = *reinterpret_cast<const int4*>(counts + lowest);
    const int four[] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int filled = problem.blocks_for(four[i]);
      blocks.all += filled;
      blocks.before += lowest + i < expert ? filled : 0;
    }
  }
  return {__reduce_add_sync(ptx::all_lanes, blocks.before), __reduce_add_sync(ptx::all_lanes, blocks.all)};
}

// The pairs of one expert in one tile. Each lane has `Words` of the bitmap, in order.
template <int Words>
struct MarkedPairs {
  static_assert(Words == 1 || Words == 4);
  uint32_t words[Words];
  int ahead = 0;  // in the lanes before this one
  int total = 0;

  // A vote for each bit of the lanes' counts adds them up. Unlike the steps of a scan, the votes overlap.
  __device__ explicit MarkedPairs(const uint32_t* bitmap) {
    const int lane = threadIdx.x % 32;
    int own = 0;
#pragma unroll
    for (int i = 0; i < Words; ++i) own += __popc(words[i] = bitmap[lane * Words + i]);
#pragma unroll
    for (int bit = 1; bit <= 32 * Words; bit *= 2)
      ahead += bit * __popc(__ballot_sync(ptx::all_lanes, (own & bit) != 0) & ((1U << lane) - 1));
    total = __reduce_add_sync(ptx::all_lanes, own);
  }

  __device__ void write(int32_t* places, int tile) const {
    places += ahead;
#pragma unroll
    for (int i = 0; i < Words; ++i) {
      const int first = tile + 32 * (static_cast<int>(threadIdx.x % 32) * Words + i);
      for (uint32_t left = words[i]; left != 0; left &= left - 1) *places++ = first + __ffs(left) - 1;
    }
  }
};

// All of an expert's entries but its pairs. A whole warp calls it.
__device__ __forceinline__ void write_blocks(const AlignProblem& problem, int expert, int count, BlockCounts blocks) {
  const AlignTables& tables = problem.tables;
  const int lane = threadIdx.x % 32;
  const int own_blocks = problem.blocks_for(count);
  const int start = blocks.before * problem.alignment.block_size;
  if (tables.sorted_token_ids.data != nullptr) {
#pragma unroll 1
    for (int place = count + lane; place < own_blocks * problem.alignment.block_size; place += 32)
      tables.sorted_token_ids.data[start + place] = problem.pairs;
  }
#pragma unroll 1
  for (int own = lane; own < own_blocks; own += 32) problem.name_block(blocks.before + own, expert, own);
  if (lane == 0 && tables.token_offs_pad != nullptr) tables.token_offs_pad[expert] = blocks.before;
}

// The grid is groups of `Warps` experts by spans.
template <int Warps, bool IsCounted>
__global__ void __launch_bounds__(32 * Warps) align_kernel(const __grid_constant__ AlignProblem problem) {
  constexpr int threads = 32 * Warps;
  constexpr int tile_pairs = threads * pairs_per_thread;
  constexpr int lane_words = tile_pairs / 32 / 32;
  static_assert(!IsCounted || threads >= max_experts, "add_span_counts needs a thread for each expert");
  __shared__ __align__(16) int32_t counts[max_experts];
  __shared__ __align__(16) uint32_t bitmaps[Warps][tile_pairs / 32];
  __shared__ int32_t map[max_experts];
  ptx::launch_dependents();

  const int warp = ptx::warp_index();
  const int first_expert = blockIdx.x * Warps;
  const int own_expert = first_expert + warp;
  const auto clear_bitmap = [&] {
#pragma unroll
    for (int i = 0; i < lane_words; ++i) bitmaps[warp][threadIdx.x % 32 * lane_words + i] = 0;
  };
  const auto mark = [&](int pair, int expert) {
    if constexpr (!IsCounted) atomicAdd(&counts[expert], 1);
    const uint32_t owner = expert - first_expert;
    if (owner < Warps) atomicOr(&bitmaps[owner][pair / 32], 1U << pair % 32);
  };
  set_up_counts<threads>(problem.alignment, counts, map);
  clear_bitmap();
  __syncthreads();
  ptx::wait_for_producer();

  const int first_pair = IsCounted ? blockIdx.y * problem.span_pairs : 0;
  visit_tile<threads>(problem, map, first_pair, mark);
  const int earlier = IsCounted ? add_span_counts<threads>(problem, counts, own_expert) : 0;
  __syncthreads();

  const int count = counts[own_expert];
  const MarkedPairs<lane_words> marked(bitmaps[warp]);
  const BlockCounts blocks = count_blocks(problem, counts, own_expert);
  int32_t* sorted = problem.tables.sorted_token_ids.data;
  int place = blocks.before * problem.alignment.block_size + earlier;
  if (sorted != nullptr) marked.write(sorted + place, first_pair);
  if (blockIdx.y == 0 && own_expert < problem.alignment.experts) write_blocks(problem, own_expert, count, blocks);
  const int thread = (blockIdx.y * gridDim.x + blockIdx.x) * threads + threadIdx.x;
  problem.write_tails(blocks.all, thread, gridDim.x * gridDim.y * threads);
  if (thread == 0) problem.write_totals(blocks.all);

  if constexpr (IsCounted) {
    const int end = sorted == nullptr ? 0 : min(problem.pairs, first_pair + problem.span_pairs);
    place += marked.total;
    for (int tile = first_pair + tile_pairs; tile < end; tile += tile_pairs) {
      clear_bitmap();
      __syncthreads();
      visit_tile<threads>(problem, map, tile, mark);
      __syncthreads();
      const MarkedPairs<lane_words> more(bitmaps[warp]);
      more.write(sorted + place, tile);
      place += more.total;
    }
  }
}

}  // namespace routerlab::kernels
