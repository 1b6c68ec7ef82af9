// Stores the sums that one thread of a warpgroup holds (ptx::wgmma says which), as parts or as logits.
#pragma once

#include "kernels/route/logit_writer.cuh"
#include "kernels/route/wgmma/wgmma_problem.cuh"

namespace routerlab::kernels {

// Calls visit(tokens down, experts to the right, a sum, its right neighbour).
template <int Count, class Visit>
__device__ __forceinline__ void for_each_pair(float (&sums)[Count], Visit visit) {
#pragma unroll
  for (int i = 0; i < Count; i += 2) visit(i % 4 * 4, i / 4 * 8, sums[i], sums[i + 1]);
}

// In shared memory.
template <class Tile>
class TileBias {
 public:
  __device__ __forceinline__ void load(const WgmmaProblem& problem) {
    if (threadIdx.x >= Tile::experts) return;
    if (problem.output.router_may_change) ptx::wait_for_producer();
    const int own = Tile::first_expert() + threadIdx.x;
    values_[threadIdx.x] = bias_of(problem.output, own, own < problem.experts);
  }

  // `expert` is that of the first sum, within the tile.
  template <int Count>
  __device__ __forceinline__ void add_to(float (&sums)[Count], int expert) const {
    for_each_pair(sums, [&](int /*down*/, int right, float& first, float& second) {
      const float2 bias = *reinterpret_cast<const float2*>(&values_[expert + right]);
      first += bias.x;
      second += bias.y;
    });
  }

 private:
  alignas(8) float values_[Tile::experts];
};

// The sums of Threads threads in memory, in fours, so that a warp's accesses are contiguous.
template <int Threads>
class ParkedSums {
 public:
  __device__ __forceinline__ ParkedSums(void* memory) : fours_(static_cast<float4*>(memory)) {}

  __device__ __forceinline__ float4& at(int sum, int thread) const { return fours_[sum / 4 * Threads + thread]; }

  template <int Count>
  __device__ __forceinline__ void write(const float (&sums)[Count], int thread) const {
#pragma unroll
    for (int i = 0; i < Count; i += 4) at(i, thread) = {sums[i], sums[i + 1], sums[i + 2], sums[i + 3]};
  }

  template <int Count>
  __device__ __forceinline__ void read(float (&sums)[Count], int thread, int first = 0) const {
#pragma unroll
    for (int i = 0; i < Count; i += 4) {
      const float4 four = at(first + i, thread);
      sums[i] = four.x, sums[i + 1] = four.y, sums[i + 2] = four.z, sums[i + 3] = four.w;
    }
  }

 private:
  float4* const fours_;
};

template <int Count>
class WgmmaOutput {
 public:
  // For the thread's first sum.
  __device__ __forceinline__ WgmmaOutput(const WgmmaProblem& problem, int token, int expert)
      : problem_(problem),
        token_(token),
        expert_(expert),
        live_tokens_(problem.tokens - token),
        live_experts_(problem.experts - expert) {}

  // Clears the sums.
  __device__ __forceinline__ void write_part(float (&sums)[Count], int line) const {
    const PartSums& parts = problem_.parts;
    float* const upper = parts.at(token_, line, expert_);
    float* const lower = upper + 8 * parts.token_floats();
#pragma unroll
    for (int i = 0; i < Count; i += 8) {
      const int right = 2 * i;
      const int offset = right / PartSums::line * canonical::parts * PartSums::line + right % PartSums::line;
      if (right >= live_experts_) break;
      if (live_tokens_ > 0)
        *reinterpret_cast<float4*>(upper + offset) = {sums[i], sums[i + 1], sums[i + 4], sums[i + 5]};
      if (live_tokens_ > 8)
        *reinterpret_cast<float4*>(lower + offset) = {sums[i + 2], sums[i + 3], sums[i + 6], sums[i + 7]};
    }
#pragma unroll
    for (float& sum : sums) sum = 0;
  }

  __device__ __forceinline__ void write_logits(float (&sums)[Count]) const {
    const LogitsOutput& output = problem_.output;
    const int64_t corner = token_ * output.stride + expert_;
    const auto write_as = [&](auto element, auto narrow) {
      using Element = decltype(element);
      struct alignas(2 * sizeof(Element)) Pair {
        Element first, second;
      };
      Element* const upper = static_cast<Element*>(output.data) + corner;
      Element* const lower = upper + 8 * output.stride;
      const bool in_pairs =
          (reinterpret_cast<uintptr_t>(output.data) / sizeof(Element) | output.stride | problem_.experts) % 2 == 0;
      if (in_pairs) {
        for_each_pair(sums, [&](int down, int right, float first, float second) {
          Element* place = (down == 0 ? upper : lower) + right;
          if (down < live_tokens_ && right < live_experts_)
            *reinterpret_cast<Pair*>(place) = {narrow(first), narrow(second)};
        });
        return;
      }
      for_each_pair(sums, [&](int down, int right, float first, float second) {
        Element* place = (down == 0 ? upper : lower) + right;
        if (down < live_tokens_ && right < live_experts_) place[0] = narrow(first);
        if (down < live_tokens_ && right + 1 < live_experts_) place[1] = narrow(second);
      });
    };
    if (output.dtype == DType::fp32) {
      write_as(float{}, [](float value) { return value; });
    } else {
      write_as(uint16_t{}, [&](float value) { return narrowed_to(output.dtype, value); });
    }
  }

 private:
  const WgmmaProblem& problem_;
  const int token_, expert_, live_tokens_, live_experts_;
};

}  // namespace routerlab::kernels
