// A tile's way through some parts of H. One warp streams weights into shared memory, from before the PDL wait, and
// another streams hidden states.
#pragma once

#include "kernels/route/wgmma/wgmma_problem.cuh"

namespace routerlab::kernels {

struct StreamBarriers {
  RingBarriers hidden, weight;

  // By one lane of each of the block's first max_ring_stages warps.
  __device__ __forceinline__ void init(const WgmmaProblem& problem, int warp, int draining_warps) {
    if (warp < 2) ptx::prefetch_map(warp == 0 ? problem.weight_map : problem.hidden_map);
    hidden.init(problem.hidden_ring, warp, draining_warps);
    weight.init(problem.weight_ring, warp, draining_warps);
  }
};

// As the swizzle needs.
__device__ __forceinline__ std::byte* aligned_for_stages(std::byte* memory) {
  return memory + (-ptx::shared_address(memory) & 1023);
}

// After this, any block of the cluster may signal the barriers of any other.
__device__ __forceinline__ void wait_for_barriers(const WgmmaProblem& problem) {
  __syncthreads();
  if (problem.hidden_ring.partner_bit != 0 || problem.weight_ring.partner_bit != 0) {
    ptx::cluster_arrive();
    ptx::cluster_wait();
  }
}

// The tiles that a stream's run of parts lies in, from the last to the first.
template <class Tile>
class Run {
 public:
  // `stream` counts those that split H.
  __device__ __forceinline__ Run(const WgmmaProblem& problem, int stream)
      : paired_(problem.weight_ring.partner_bit != 0) {
    const int earlier_runs = Tile::takes_runs ? (blockIdx.y >> paired_) * gridDim.z : 0;
    begin_ = (earlier_runs + stream) * problem.stream_parts;
    end_ = begin_ + problem.stream_parts;
    if constexpr (Tile::takes_runs) end_ = min(end_, problem.grid_parts);
  }

  // Returns false after the first tile.
  __device__ __forceinline__ bool go_to_next_tile() { return Tile::takes_runs && (end_ = tile_start()) > begin_; }

  __device__ __forceinline__ int first_token() const {
    if constexpr (!Tile::takes_runs) return Tile::first_token();
    return ((tile_start() / canonical::parts << paired_) + (blockIdx.y & paired_)) * Tile::tokens;
  }

  // Within the tile.
  __device__ __forceinline__ int first_part() const { return max(begin_ - tile_start(), 0); }
  __device__ __forceinline__ int end_part() const { return end_ - tile_start(); }

  // In the grid, of the block that has the run before this one.
  __device__ __forceinline__ int earlier_row() const { return blockIdx.y - 1 - paired_; }

 private:
  __device__ __forceinline__ int tile_start() const { return Tile::takes_runs ? (end_ - 1) & -canonical::parts : 0; }

  const int paired_;  // a cluster has two rows
  int begin_, end_;
};

template <class Tile>
struct SliceStream {
  __device__ __forceinline__ SliceStream(const WgmmaProblem& whole, StreamBarriers& own, std::byte* stages, int index)
      : problem(whole),
        barriers(own),
        hidden_stages(ptx::shared_address(stages)),
        weight_stages(hidden_stages + whole.hidden_ring.stages * RingPlace<Tile::tokens>::stage_bytes),
        run(whole, index) {}

  // Calls visit(first token, slice).
  template <class Visit>
  __device__ __forceinline__ void for_each_slice(Visit visit) const {
    Run<Tile> left = run;
#pragma unroll 1
    do {
      const int end = min(problem.slices, left.end_part() * problem.slices_per_part);
#pragma unroll 1
      for (int slice = left.first_part() * problem.slices_per_part; slice < end; ++slice)
        visit(left.first_token(), slice);
    } while (left.go_to_next_tile());
  }

  // What would have filled the ring. The blocks of one column of the grid need the same, and share the work.
  __device__ __forceinline__ void prefetch_weights() const {
    const int first_slice = run.first_part() * problem.slices_per_part;
    const int end_slice = min(problem.slices, run.end_part() * problem.slices_per_part);
    const int boxes =
        2 * min((end_slice - first_slice) * Tile::slice_stages, problem.weight_ring.stages / Tile::passes);
    const int first_column = first_slice * Tile::slice_stages * canonical::slice_columns;
    const int sharers = min(gridDim.y, 4U);
#pragma unroll 1
    for (int box = blockIdx.y % sharers; box < boxes; box += sharers) {
#pragma unroll
      for (int pass = 0; pass < Tile::passes; ++pass) {
        ptx::prefetch_box(problem.weight_map, first_column + box * box_columns,
                          Tile::first_expert() + pass * Tile::pass_experts);
      }
    }
  }

  __device__ __forceinline__ void copy_weights() const {
    RingFiller<Tile::pass_experts> ring(problem.weight_ring, barriers.weight, weight_stages, problem.weight_map);
    if (!ptx::elect_one()) return;
    if (problem.terms > 1) {
      ptx::wait_for_producer();  // which wrote the terms
    } else if (problem.output.router_may_change) {
      prefetch_weights();
      ptx::wait_then_launch_dependents();
    }
    for_each_slice([&](int /*first_token*/, int slice) {
#pragma unroll
      for (int pass = 0; pass < Tile::passes; ++pass) {
        const int first_row = Tile::first_expert() + pass * Tile::pass_experts;
        if constexpr (Tile::splits_terms) {
          ring.fill(2 * slice, first_row);
          ring.fill(2 * slice + 1, first_row);
        } else {
#pragma unroll 1
          for (int term = 0; term < problem.terms; ++term) ring.fill(slice, term * problem.experts + first_row);
        }
      }
    });
    ring.wait_for_partner();
  }

  __device__ __forceinline__ void copy_hidden_states() const {
    RingFiller<Tile::tokens> ring(problem.hidden_ring, barriers.hidden, hidden_stages, problem.hidden_map);
    if (!ptx::elect_one()) return;
    ptx::wait_for_producer();
    for_each_slice([&](int first_token, int slice) { ring.fill(slice, first_token); });
    ring.wait_for_partner();
  }

  const WgmmaProblem& problem;
  StreamBarriers& barriers;
  const uint32_t hidden_stages, weight_stages;
  const Run<Tile> run;
};

}  // namespace routerlab::kernels
