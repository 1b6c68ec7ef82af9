// How blocks of one launch pass sums through global memory, with no flag and no fence: each word is its own signal.
// A partial sum starts at +0 and so is never -0, which means that its negation is never +0. A slot holds that negation,
// and zero bits mean "not written yet". The reader puts the zeros back for the next call.
#pragma once

#include "kernels/common/ptx.cuh"

namespace routerlab::kernels {

__device__ __forceinline__ uint32_t mailed(float sum) { return __float_as_uint(sum) ^ 0x80000000U; }

__device__ __forceinline__ void post_four(void* words, const float* sums) {
  ptx::store_relaxed(words, {mailed(sums[0]), mailed(sums[1]), mailed(sums[2]), mailed(sums[3])});
}

// Returns whether all four have arrived.
__device__ __forceinline__ bool peek_four(const void* words, float* sums) {
  const uint4 four = ptx::load_four_relaxed(words);
  sums[0] = -__uint_as_float(four.x);
  sums[1] = -__uint_as_float(four.y);
  sums[2] = -__uint_as_float(four.z);
  sums[3] = -__uint_as_float(four.w);
  return min(min(four.x, four.y), min(four.z, four.w)) != 0;
}

// Calls `poll` until it returns true. Mail that another launch took or wiped never comes, and that ends in a CUDA
// error. The limit is in polls and not in time: a launch that is pre-empted stops polling, with the blocks that it
// waits for.
template <class Poll>
__device__ __forceinline__ void wait_for_mail(Poll poll) {
  constexpr int most_polls = 1 << 24;  // each is a trip to the L2, so these take seconds, and mail takes microseconds
  int polls_left = most_polls;
  // With its test at the top, the loop gets a second copy of `poll`, which costs a relay 0.6 us.
  bool arrived;
  do {
    arrived = poll();
    // An illegal address and not a trap, which holds a kernel to the registers that it began with: a relay would spill.
    if (--polls_left == 0) ptx::store_relaxed(nullptr, 0, 0);
  } while (!arrived);
}

}  // namespace routerlab::kernels
