// Places a tile of pairs, one for each thread of a block. A pair's place follows from its expert's first block and from
// the number of that expert's pairs ahead of it. Atomics only count and set bits, so their order cannot show.
#pragma once

#include "kernels/align/align_problem.cuh"
#include "kernels/common/ptx.cuh"

namespace routerlab::kernels {

constexpr int max_tile_pairs = 512;  // a byte for each warp, in 16 bytes

class TileAligner {
 public:
  static __host__ __device__ int shared_bytes(const AlignProblem& problem, int threads) {
    return sizeof(int32_t) * (problem.padded_experts() * (7 + threads / 32) + group_words);
  }

  // By the whole block, before the PDL wait. A barrier must follow.
  __device__ __forceinline__ TileAligner(const AlignProblem& problem, uint4* memory)
      : problem_(problem),
        padded_(problem.padded_experts()),
        warp_counts_(memory),
        starts_(reinterpret_cast<int32_t*>(memory + padded_)),
        earlier_(starts_ + padded_),
        group_starts_(earlier_ + padded_),
        map_(group_starts_ + group_words),
        lanes_(reinterpret_cast<uint32_t*>(map_) + padded_ * (1 + threadIdx.x / 32)) {
#pragma unroll 1
    for (int quad = threadIdx.x; quad < shared_bytes(problem, blockDim.x) / 16; quad += blockDim.x) memory[quad] = {};
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      const int bytes = min(4, max(0, static_cast<int>(threadIdx.x / 32) - 4 * word));
      earlier_warps_[word] = ptx::computed_now(__funnelshift_lc(ones, 0, 8 * bytes));
    }
  }

  // By the first `threads`, after that barrier. Another must follow.
  __device__ __forceinline__ void copy_map(int threads) const {
    const Alignment& alignment = problem_.alignment;
    if (alignment.expert_map == nullptr) return;
#pragma unroll 1
    for (int id = threadIdx.x; id < alignment.experts; id += threads) map_[id] = __ldcg(alignment.expert_map + id);
  }

  // By the whole block, for a batch of one tile whose tables are marked as unused. There may be no pair with this id.
  __device__ __forceinline__ void align_all(uint32_t id) const {
    const uint32_t expert = enter(id);
    __syncthreads();
    find_starts([&](int own) { return add_bytes(warp_counts_[own], {ones, ones, ones, ones}); });
    const int ahead = problem_.is_expert(expert) ? ahead_in_tile(expert) : 0;
    __syncthreads();
    if (problem_.is_expert(expert)) problem_.write_pair(threadIdx.x, expert, first_block(expert), ahead);
    write_offsets();
  }

  // By every block of a launch in which each counts the whole batch for itself. The first take a tile each. The others
  // mark what the pairs leave free, so no entry is written twice.
  __device__ __forceinline__ void count_all_then_align() const {
    const int first = blockIdx.x * max_tile_pairs;
    const uint32_t id = problem_.load_id(first + threadIdx.x);
    count_around(first);
    const uint32_t expert = enter(id);
    __syncthreads();
    find_starts([&](int own) { return earlier_[own] + starts_[own]; });
    const int ahead = problem_.is_expert(expert) ? earlier_[expert] + ahead_in_tile(expert) : 0;
    __syncthreads();
    if (problem_.is_expert(expert)) problem_.write_pair(first + threadIdx.x, expert, first_block(expert), ahead);
    if (blockIdx.x == 0) write_offsets();
    if (first >= problem_.pairs) mark_free_places();
  }

  // By every block, for its span of a batch that has been counted.
  __device__ __forceinline__ void align_span() const {
    const int first = blockIdx.x * problem_.span_pairs;
    const int end = min(problem_.pairs, first + problem_.span_pairs);
    uint32_t id = problem_.load_id(first + threadIdx.x);
    add_span_counts();
    uint32_t expert = enter(id);
    __syncthreads();
    find_starts([&](int own) { return starts_[own]; });
    __syncthreads();
    if (blockIdx.x == 0) write_offsets();
#pragma unroll 1
    for (int pair = first + threadIdx.x;; pair += blockDim.x) {
      const bool is_last = pair - static_cast<int>(threadIdx.x) + static_cast<int>(blockDim.x) >= end;
      if (!is_last) id = problem_.load_id(pair + blockDim.x);
      const bool has_place = problem_.is_expert(expert);
      if (has_place) problem_.write_pair(pair, expert, first_block(expert), earlier_[expert] + ahead_in_tile(expert));
      if (is_last) return;
      __syncthreads();
      if (has_place) leave(expert);
      __syncthreads();
      expert = enter(id);
      __syncthreads();
    }
  }

 private:
  static constexpr uint32_t ones = 0x01010101;
  static constexpr int group_words = 36;  // a group is 32 experts. The start of one more is the total

  static __device__ __forceinline__ int add_bytes(uint4 bytes, uint4 factors) {
    return static_cast<int>(__dp4a(bytes.x, factors.x, __dp4a(bytes.y, factors.y, 0U)) +
                            __dp4a(bytes.z, factors.z, __dp4a(bytes.w, factors.w, 0U)));
  }

  __device__ __forceinline__ uint32_t* own_counts(uint32_t expert) const {
    return &warp_counts_[expert].x + threadIdx.x / 128;
  }
  static __device__ __forceinline__ uint32_t one_in_own_byte() { return 1U << threadIdx.x / 32 % 4 * 8; }

  __device__ __forceinline__ uint32_t enter(uint32_t id) const {
    const uint32_t expert = problem_.expert_of(id, map_);
    if (problem_.is_expert(expert)) {
      atomicAdd(own_counts(expert), one_in_own_byte());
      atomicOr(&lanes_[expert], 1U << threadIdx.x % 32);
    }
    return expert;
  }

  __device__ __forceinline__ void leave(uint32_t expert) const {
    atomicSub(own_counts(expert), one_in_own_byte());
    atomicAnd(&lanes_[expert], 0);
    atomicAdd(&earlier_[expert], 1);
  }

  __device__ __forceinline__ int ahead_in_tile(uint32_t expert) const {
    return __popc(lanes_[expert] & ((1U << threadIdx.x % 32) - 1)) +
           add_bytes(warp_counts_[expert],
                     {earlier_warps_[0], earlier_warps_[1], earlier_warps_[2], earlier_warps_[3]});
  }

  // Counts each expert's pairs before `first` in earlier_, and the rest in starts_.
  __device__ __forceinline__ void count_around(int first) const {
    const auto count_tiles = [&]<int Tiles>(int from) {
      uint32_t ids[Tiles];
#pragma unroll
      for (int tile = 0; tile < Tiles; ++tile) ids[tile] = problem_.load_id(from + tile * max_tile_pairs + threadIdx.x);
#pragma unroll
      for (int tile = 0; tile < Tiles; ++tile) {
        const uint32_t expert = problem_.expert_of(ids[tile], map_);
        if (problem_.is_expert(expert))
          atomicAdd(&(from + tile * max_tile_pairs < first ? earlier_ : starts_)[expert], 1);
      }
    };
    if (problem_.pairs <= 4 * max_tile_pairs) return count_tiles.template operator()<4>(0);
#pragma unroll 1
    for (int from = 0; from < problem_.pairs; from += 8 * max_tile_pairs) count_tiles.template operator()<8>(from);
  }

  // By the blocks beyond the batch, for which every pair is earlier. A warp pads an expert.
  __device__ __forceinline__ void mark_free_places() const {
    const int tiles = (problem_.pairs + max_tile_pairs - 1) / max_tile_pairs;
    const int thread = (blockIdx.x - tiles) * max_tile_pairs + threadIdx.x;
    const int threads = (gridDim.x - tiles) * max_tile_pairs;
#pragma unroll 1
    for (int expert = thread / 32; expert < problem_.alignment.experts; expert += threads / 32)
      problem_.write_padding(first_block(expert), earlier_[expert]);
    problem_.write_unused(thread, threads, group_starts_[32]);
  }

  // Leaves each expert's count in starts_, and that of the spans before this one in earlier_.
  __device__ __forceinline__ void add_span_counts() const {
    const int quads = padded_ / 4;
    const int rows = blockDim.x / quads;
    const int row = threadIdx.x / quads;
    const int quad = threadIdx.x % quads;
    if (row >= min(rows, static_cast<int>(gridDim.x))) return;
    int all[4] = {}, earlier[4] = {};
#pragma unroll 8
    for (int span = row; span < static_cast<int>(gridDim.x); span += rows) {
      const int4 loaded = reinterpret_cast<const int4*>(problem_.span_counts)[span * quads + quad];
      const int counts[] = {loaded.x, loaded.y, loaded.z, loaded.w};
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        all[i] += counts[i];
        if (span < static_cast<int>(blockIdx.x)) earlier[i] += counts[i];
      }
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      atomicAdd(&starts_[4 * quad + i], all[i]);
      atomicAdd(&earlier_[4 * quad + i], earlier[i]);
    }
  }

  // A warp scans a group, and adds its total to the start of every later one.
  template <class CountOf>
  __device__ __forceinline__ void find_starts(CountOf count_of) const {
    const int lane = threadIdx.x % 32;
#pragma unroll 1
    for (int expert = threadIdx.x; expert < padded_; expert += blockDim.x) {
      const int blocks = problem_.whole_blocks(count_of(expert) + problem_.alignment.block_size - 1);
      const int total = __reduce_add_sync(ptx::all_lanes, blocks);
      if (lane >= expert / 32) atomicAdd(&group_starts_[lane + 1], total);
      int sum = blocks;
#pragma unroll
      for (int step = 1; step < 32; step *= 2) {
        const int below = __shfl_up_sync(ptx::all_lanes, sum, step);
        if (lane >= step) sum += below;
      }
      starts_[expert] = sum - blocks;
    }
  }

  __device__ __forceinline__ int first_block(uint32_t expert) const {
    return group_starts_[expert / 32] + starts_[expert];
  }

  __device__ __forceinline__ void write_offsets() const {
    const int blocks = group_starts_[32];
    if (threadIdx.x == blockDim.x - 1) problem_.write_total(blocks);
    int32_t* const offsets = problem_.tables.token_offs_pad;
    if (offsets == nullptr) return;
#pragma unroll 1
    for (int expert = threadIdx.x; expert <= problem_.alignment.experts; expert += blockDim.x)
      offsets[expert] = problem_.is_expert(expert) ? first_block(expert) : blocks;
  }

  const AlignProblem& problem_;
  const int padded_;
  uint4* const warp_counts_;  // of each expert's pairs in the tile
  int32_t* const starts_;     // of each expert within its group, in blocks
  int32_t* const earlier_;    // each expert's pairs before the tile
  int32_t* const group_starts_;
  int32_t* const map_;
  uint32_t* const lanes_;  // of this warp that have each expert
  uint32_t earlier_warps_[4];
};

}  // namespace routerlab::kernels
