// Warpgroups multiply each slice of a stream on the tensor cores, and add it to its part.
#pragma once

#include "kernels/route/wgmma/term_registers.cuh"
#include "kernels/route/wgmma/wgmma_slices.cuh"

namespace routerlab::kernels {

// Used by every lane of a warpgroup.
template <DType Type, class Tile>
class PartMultiplier {
 public:
  using Sums = float[Tile::sums];

  __device__ __forceinline__ PartMultiplier(const SliceStream<Tile>& stream, int warp)
      : problem_(stream.problem),
        hidden_(problem_.hidden_ring, stream.barriers.hidden, stream.hidden_stages, Tile::group_token(warp)),
        weight_(problem_.weight_ring, stream.barriers.weight, stream.weight_stages, Tile::group_expert(warp)),
        group_(warp / 4) {
    if (takes_turns && group_ == 1) ptx::end_turn(1);
  }

  // Frees the registers of the slice, which the compiler cannot know to be spent.
  __device__ __forceinline__ void forget_slice() {
#pragma unroll
    for (float& sum : chains_[0]) sum = 0;
  }

  // Takes the turn that the second warpgroup's last chain left open.
  __device__ __forceinline__ void finish() const {
    if (takes_turns && group_ == 0) ptx::wait_for_turn(0);
  }

  __device__ __forceinline__ void add_part(int index, Sums (&part)[Tile::passes]) {
    int left = min(problem_.slices - index * problem_.slices_per_part, problem_.slices_per_part);
    if constexpr (Tile::doubles_slices) {
#pragma unroll 1
      for (; left >= 2 && problem_.terms == 1; left -= 2) add_two_slices(part[0]);
    }
#pragma unroll 1
    for (; left > 0; --left) {
      if constexpr (Tile::splits_terms) {
        split_and_add_slice(part[0]);
      } else {
        add_slice(part);
      }
    }
  }

 private:
  using HiddenRing = RingDrainer<Tile::tokens>;
  using WeightRing = RingDrainer<Tile::pass_experts>;

  // Left alone, two warpgroups would share the tensor cores, finish together, and leave them idle while both add.
  static constexpr bool takes_turns = Tile::multiplying_warps == 8 && !Tile::splits_terms;

  __device__ __forceinline__ void start_chain(Sums& chain, const OpenStage& states, const OpenStage& weights,
                                              int continues) const {
    const uint64_t x = states.first_block();
    const uint64_t w = weights.first_block();
    if constexpr (takes_turns) ptx::wait_for_turn(group_);
    ptx::begin_wgmmas(chain);
#pragma unroll
    for (int block = 0; block < canonical::slice_blocks; ++block) {
      const uint64_t rows[] = {x + HiddenRing::offset_of(block), w + WeightRing::offset_of(block)};
      ptx::wgmma<Type>(chain, rows[Tile::is_transposed], rows[!Tile::is_transposed], block > 0 ? 1 : continues);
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

  // The tensor cores take a block's low terms while the lanes split the next block.
  __device__ __forceinline__ void split_and_add_slice(Sums& part) {
    TermRegisters<Tile::pass_experts> terms;
#pragma unroll
    for (int stage = 0; stage < Tile::slice_stages; ++stage) {
      const OpenStage weights = weight_.open();
      terms.load(stage, weight_.address_of(weights));
      weight_.release_loaded(weights);
    }
    const OpenStage states = hidden_.open();
    const uint64_t b = states.first_block();
#pragma unroll
    for (int step = 0; step < canonical::weight_terms * canonical::slice_blocks; ++step) {
      const int term = step / canonical::slice_blocks;
      const int block = step % canonical::slice_blocks;
      if (term == 0) {
        terms.split(block);
        ptx::fence_wgmmas();
      }
      ptx::wgmma(chains_[0], terms.of(term, block), b + HiddenRing::offset_of(block), step > 0);
    }
    ptx::commit_wgmmas();
    ptx::finish_wgmmas<0>(chains_[0]);
    hidden_.release(states);
    add_sums(part, chains_[0]);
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
  const int group_;
  Sums chains_[1 + Tile::doubles_slices] = {};
};

}  // namespace routerlab::kernels
