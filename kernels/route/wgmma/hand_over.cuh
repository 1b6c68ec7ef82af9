// How two blocks share a tile without a change of order: one adds up its first parts, and the other goes on from that
// sum. Each warp passes its own sums through the scratch, and a word in the mailbox says that they are there.
//
// A block gives before it takes, and takes from a block that started before it. So the launch ends however few blocks
// fit on the GPU.
#pragma once

#include "kernels/route/mailbox.cuh"
#include "kernels/route/wgmma/wgmma_output.cuh"

namespace routerlab::kernels {

template <class Tile>
class HandOver {
 public:
  using Sums = float[Tile::sums];

  // `row` is the giver's in the grid.
  __device__ __forceinline__ HandOver(const WgmmaProblem& problem, int row)
      : sums_(problem.handed_sums + (row * gridDim.x + blockIdx.x) * Tile::tokens * Tile::experts),
        word_(reinterpret_cast<uint32_t*>(problem.mailbox) + (row * gridDim.x + blockIdx.x) * hand_over_words +
              threadIdx.x / 32) {
    static_assert(Tile::multiplying_warps <= hand_over_words);
  }

  __device__ __forceinline__ void give(const Sums& total) const {
    sums_.write(total, threadIdx.x);
    __syncwarp();
    if (threadIdx.x % 32 == 0) ptx::store_release(word_, 1);
  }

  __device__ __forceinline__ void take(Sums& total) const {
    wait_for_mail([&] { return __all_sync(ptx::all_lanes, ptx::load_acquire(word_) != 0); });
    Sums earlier;
    sums_.read(earlier, threadIdx.x);
    __syncwarp();
    if (threadIdx.x % 32 == 0) ptx::store(word_, 0U);
    add_sums(total, earlier);
  }

 private:
  const ParkedSums<32 * Tile::multiplying_warps> sums_;
  uint32_t* const word_;
};

}  // namespace routerlab::kernels
