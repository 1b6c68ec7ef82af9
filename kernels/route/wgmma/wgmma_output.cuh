// Stores the sums that one thread of a warpgroup holds (ptx::wgmma says which), as parts or as logits.
#pragma once

#include "kernels/route/logit_writer.cuh"
#include "kernels/route/wgmma/wgmma_problem.cuh"

namespace routerlab::kernels {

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
    Tile::for_each_pair(sums, [&](int /*down*/, int right, float& first, float& second) {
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

template <class Tile, int Count = Tile::sums>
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
    float* const corner = problem_.parts.at(token_, line, expert_);
    if constexpr (Tile::is_transposed) {
      Tile::for_each_pair(sums, [&](int down, int /*right*/, float first, float second) {
        if (down < live_tokens_ && live_experts_ > 0)
          *reinterpret_cast<float2*>(corner + down * problem_.parts.token_floats()) = {first, second};
      });
    } else {
      write_part_in_fours(sums, corner, corner + 8 * problem_.parts.token_floats());
    }
#pragma unroll
    for (float& sum : sums) sum = 0;
  }

  __device__ __forceinline__ void write_logits(float (&sums)[Count]) const {
    const LogitsOutput& output = problem_.output;
    if constexpr (!Tile::is_transposed && Count % 8 == 0) {
      const bool in_fours = (reinterpret_cast<uintptr_t>(output.data) / 4 | output.stride | problem_.experts) % 4 == 0;
      if (output.dtype == DType::fp32 && in_fours) return write_logits_in_fours(sums);
    }
    const auto write_as = [&](auto element, auto narrow) {
      using Element = decltype(element);
      struct alignas(2 * sizeof(Element)) Pair {
        Element first, second;
      };
      Element* const corner = static_cast<Element*>(output.data) + (token_ * output.stride + expert_);
      const bool in_pairs =
          (reinterpret_cast<uintptr_t>(output.data) / sizeof(Element) | output.stride | problem_.experts) % 2 == 0;
      if (in_pairs) {
        Tile::for_each_pair(sums, [&](int down, int right, float first, float second) {
          Element* place = corner + down * output.stride + right;
          if (down < live_tokens_ && right < live_experts_)
            *reinterpret_cast<Pair*>(place) = {narrow(first), narrow(second)};
        });
        return;
      }
      Tile::for_each_pair(sums, [&](int down, int right, float first, float second) {
        Element* place = corner + down * output.stride + right;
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
  // Neighbouring lanes trade a pair for a pair, which halves the requests to the L2.
  __device__ __forceinline__ void write_logits_in_fours(const float (&sums)[Count]) const {
    const LogitsOutput& output = problem_.output;
    const bool odd = threadIdx.x % 2 != 0;
    const int shift = odd ? 6 : 0;
    float* const corner = static_cast<float*>(output.data) + (token_ * output.stride + expert_ + shift);
#pragma unroll
    for (int pair = 0; pair < Count / 4; ++pair) {
      const int i = pair / 2 * 8 + pair % 2 * 2;
      const int down = pair % 2 * 8;
      const int right = pair / 2 * 16;
      const float first = __shfl_xor_sync(ptx::all_lanes, odd ? sums[i] : sums[i + 4], 1);
      const float second = __shfl_xor_sync(ptx::all_lanes, odd ? sums[i + 1] : sums[i + 5], 1);
      if (down < live_tokens_ && right + shift < live_experts_) {
        *reinterpret_cast<float4*>(corner + down * output.stride + right) =
            odd ? float4{first, second, sums[i + 4], sums[i + 5]} : float4{sums[i], sums[i + 1], first, second};
      }
    }
  }

  __device__ __forceinline__ void write_part_in_fours(const float (&sums)[Count], float* upper, float* lower) const {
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
  }

  const WgmmaProblem& problem_;
  const int token_, expert_, live_tokens_, live_experts_;
};

}  // namespace routerlab::kernels
