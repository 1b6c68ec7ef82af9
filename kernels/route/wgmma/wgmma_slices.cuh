// A tile's way through some parts of H. One warp streams weights into shared memory, from before the PDL wait, and
// another streams hidden states. Warpgroups multiply each slice on the tensor cores and add it to its part.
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

// H is shared out between streams, each of problem.stream_parts parts.
template <class Tile>
struct SliceStream {
  __device__ __forceinline__ SliceStream(const WgmmaProblem& whole, StreamBarriers& own, std::byte* stages, int index)
      : problem(whole),
        barriers(own),
        hidden_stages(ptx::shared_address(stages)),
        weight_stages(hidden_stages + whole.hidden_ring.stages * RingPlace<Tile::tokens>::stage_bytes),
        first_slice(index * whole.stream_parts * whole.slices_per_part),
        end_slice(min(whole.slices, first_slice + whole.stream_parts * whole.slices_per_part)) {}

  // What would have filled the ring. The blocks of one column of the grid need the same, and share the work.
  __device__ __forceinline__ void prefetch_weights() const {
    const int boxes = 2 * min(end_slice - first_slice, problem.weight_ring.stages / Tile::passes);
    const int sharers = min(gridDim.y, 4U);
#pragma unroll 1
    for (int box = blockIdx.y % sharers; box < boxes; box += sharers) {
#pragma unroll
      for (int pass = 0; pass < Tile::passes; ++pass) {
        ptx::prefetch_box(problem.weight_map, first_slice * canonical::slice_columns + box * box_columns,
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
#pragma unroll 1
    for (int token = Tile::first_token(); token < problem.grid_tokens; token += Tile::round_tokens()) {
#pragma unroll 1
      for (int slice = first_slice; slice < end_slice; ++slice) {
#pragma unroll
        for (int pass = 0; pass < Tile::passes; ++pass) {
          const int first_row = Tile::first_expert() + pass * Tile::pass_experts;
#pragma unroll 1
          for (int term = 0; term < problem.terms; ++term) ring.fill(slice, term * problem.experts + first_row);
        }
      }
    }
    ring.wait_for_partner();
  }

  __device__ __forceinline__ void copy_hidden_states() const {
    RingFiller<Tile::tokens> ring(problem.hidden_ring, barriers.hidden, hidden_stages, problem.hidden_map);
    if (!ptx::elect_one()) return;
    ptx::wait_for_producer();
#pragma unroll 1
    for (int token = Tile::first_token(); token < problem.grid_tokens; token += Tile::round_tokens()) {
#pragma unroll 1
      for (int slice = first_slice; slice < end_slice; ++slice) ring.fill(slice, token);
    }
    ring.wait_for_partner();
  }

  const WgmmaProblem& problem;
  StreamBarriers& barriers;
  const uint32_t hidden_stages, weight_stages;
  const int first_slice, end_slice;
};

template <int Count>
__device__ __forceinline__ void add_sums(float (&to)[Count], const float (&from)[Count]) {
#pragma unroll
  for (int i = 0; i < Count; ++i) to[i] += from[i];
}

// Used by every lane of a warpgroup.
template <DType Type, class Tile>
class PartMultiplier {
 public:
  using Sums = float[Tile::sums];

  __device__ __forceinline__ PartMultiplier(const SliceStream<Tile>& stream, int warp)
      : problem_(stream.problem),
        hidden_(problem_.hidden_ring, stream.barriers.hidden, stream.hidden_stages, Tile::group_token(warp)),
        weight_(problem_.weight_ring, stream.barriers.weight, stream.weight_stages, Tile::group_expert(warp)),
        slices_left_(stream.end_slice - stream.first_slice),
        group_(warp / 4) {
    if (takes_turns && group_ == 1) ptx::end_turn(1);
  }

  // For the next round, which has all of H too.
  __device__ __forceinline__ void start_again() { slices_left_ = problem_.slices; }

  // Takes the turn that the second warpgroup's last chain left open.
  __device__ __forceinline__ void finish() const {
    if (takes_turns && group_ == 0) ptx::wait_for_turn(0);
  }

  __device__ __forceinline__ void add_next_part(Sums (&part)[Tile::passes]) {
    int left = min(slices_left_, problem_.slices_per_part);
    slices_left_ -= left;
    if constexpr (Tile::doubles_slices) {
#pragma unroll 1
      for (; left >= 2 && problem_.terms == 1; left -= 2) add_two_slices(part[0]);
    }
#pragma unroll 1
    for (; left > 0; --left) add_slice(part);
  }

 private:
  using HiddenRing = RingDrainer<Tile::tokens>;
  using WeightRing = RingDrainer<Tile::pass_experts>;

  // Left alone, two warpgroups would share the tensor cores, finish together, and leave them idle while both add.
  static constexpr bool takes_turns = Tile::multiplying_warps == 8;

  __device__ __forceinline__ void start_chain(Sums& chain, const OpenStage& states, const OpenStage& weights,
                                              int continues) const {
    const uint64_t a = states.first_block();
    const uint64_t b = weights.first_block();
    if constexpr (takes_turns) ptx::wait_for_turn(group_);
    ptx::begin_wgmmas(chain);
#pragma unroll
    for (int block = 0; block < canonical::slice_blocks; ++block) {
      ptx::wgmma<Type>(chain, a + HiddenRing::offset_of(block), b + WeightRing::offset_of(block),
                       block > 0 ? 1 : continues);
    }
    ptx::commit_wgmmas();
    if constexpr (takes_turns) ptx::end_turn(group_);
  }

  __device__ __forceinline__ void add_slice(Sums (&part)[Tile::passes]) {
    const OpenStage states = hidden_.open();
#pragma unroll
    for (int pass = 0; pass < Tile::passes; ++pass) {
      int term = 0;
#pragma unroll 1
      do {
        const OpenStage weights = weight_.open();
        start_chain(chains_[0], states, weights, term);
        ptx::finish_wgmmas<0>(chains_[0]);
        weight_.release(weights);
      } while (++term < problem_.terms);
      if (pass + 1 == Tile::passes) hidden_.release(states);
      add_sums(part[pass], chains_[0]);
    }
  }

  // A small tile would leave the tensor cores idle for as long between slices as it keeps them busy.
  __device__ __forceinline__ void add_two_slices(Sums& part) {
    OpenStage states[2], weights[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      states[i] = hidden_.open();
      weights[i] = weight_.open();
      start_chain(chains_[i], states[i], weights[i], 0);
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      i == 0 ? ptx::finish_wgmmas<1>(chains_[0]) : ptx::finish_wgmmas<0>(chains_[1]);
      hidden_.release(states[i]);
      weight_.release(weights[i]);
      add_sums(part, chains_[i]);
    }
  }

  const WgmmaProblem& problem_;
  HiddenRing hidden_;
  WeightRing weight_;
  int slices_left_;
  const int group_;
  Sums chains_[1 + Tile::doubles_slices] = {};
};

}  // namespace routerlab::kernels
