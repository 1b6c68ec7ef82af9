// Logits for large M. One warp streams weights into shared memory, from before the PDL wait, and another streams hidden
// states. Warpgroups walk the slices in the canonical order with three accumulators: the slice, which the tensor cores
// own, the part, and the logit. While one warpgroup adds its slice to its part, the tensor cores work for the other.
//
// With too few tiles to fill the GPU, blocks split H. They write their parts, and a second kernel adds those up.
#pragma once

#include "kernels/cuda/logit_writer.cuh"
#include "kernels/cuda/wgmma_gate.cuh"
#include "kernels/cuda/wgmma_output.cuh"

namespace routerlab::kernels {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <DType Type, class Tile>
class WgmmaBlock {
 public:
  struct Shared {
    RingBarriers hidden, weight;
    alignas(8) float bias[Tile::experts];
  };

  __device__ __forceinline__ WgmmaBlock(const WgmmaProblem& problem, Shared& shared, std::byte* memory)
      : problem_(problem),
        shared_(shared),
        second_pass_(reinterpret_cast<float4*>(memory)),
        hidden_stages_(ptx::shared_address(memory) + Tile::second_pass_bytes),
        weight_stages_(hidden_stages_ + problem.hidden_ring.stages * HiddenRing::stage_bytes),
        first_slice_(blockIdx.z * problem.block_parts * problem.slices_per_part),
        end_slice_(min(problem.slices, first_slice_ + problem.block_parts * problem.slices_per_part)) {}

  __device__ __forceinline__ void copy_weights() {
    RingFiller<Tile::pass_experts> ring(problem_.weight_ring, shared_.weight, weight_stages_, problem_.weight_map);
    if (!ptx::elect_one()) return;
    if (problem_.terms > 1) ptx::wait_for_producer();  // which wrote the terms
#pragma unroll 1
    for (int slice = first_slice_; slice < end_slice_; ++slice) {
#pragma unroll
      for (int pass = 0; pass < Tile::passes; ++pass) {
        const int first_row = Tile::first_expert() + pass * Tile::pass_experts;
#pragma unroll 1
        for (int term = 0; term < problem_.terms; ++term) ring.fill(slice, term * problem_.experts + first_row);
      }
    }
    ring.wait_for_partner();
  }

  __device__ __forceinline__ void copy_hidden_states() {
    RingFiller<Tile::tokens> ring(problem_.hidden_ring, shared_.hidden, hidden_stages_, problem_.hidden_map);
    if (!ptx::elect_one()) return;
    ptx::wait_for_producer();
#pragma unroll 1
    for (int slice = first_slice_; slice < end_slice_; ++slice) ring.fill(slice, Tile::first_token());
    ring.wait_for_partner();
  }

  using Sums = float[Tile::sums];

  __device__ __forceinline__ void load_bias() const {
    if (threadIdx.x >= Tile::experts) return;
    const int own = Tile::first_expert() + threadIdx.x;
    shared_.bias[threadIdx.x] = bias_of(problem_.output, own, own < problem_.experts);
  }

  // Writes the logits or the parts. `total` starts at zero, and ends as the thread's logits.
  __device__ __forceinline__ void multiply(int warp, Sums& total) {
    const int token = token_of(warp);
    const int expert = expert_of(warp);
    HiddenRing hidden(problem_.hidden_ring, shared_.hidden, hidden_stages_, group_token(warp));
    WeightRing weight(problem_.weight_ring, shared_.weight, weight_stages_, group_expert(warp));
    ptx::wait_for_producer();

    Sums chains[1 + Tile::doubles_slices] = {};
    int slices_left = end_slice_ - first_slice_;
#pragma unroll 1
    for (int part = 0; part < problem_.block_parts; ++part) {
      Sums part_sums[Tile::passes] = {};
      int left = min(slices_left, problem_.slices_per_part);
      slices_left -= left;
      if constexpr (Tile::doubles_slices) {
#pragma unroll 1
        for (; left >= 2 && problem_.terms == 1; left -= 2) add_two_slices(part_sums[0], chains, hidden, weight);
      }
#pragma unroll 1
      for (; left > 0; --left) add_slice(part_sums, chains[0], hidden, weight);
      add(total, part_sums[0]);
      if constexpr (Tile::passes == 2) {
        add_to_second_pass(part_sums[1], part == 0);
      } else if (problem_.parts.data != nullptr && (blockIdx.z > 0 || part + 1 == problem_.block_parts)) {
        // Parts are added from the left, so only the first block can add its own together.
        output(token, expert)
            .write_part(total, blockIdx.z > 0 ? (blockIdx.z - 1) * problem_.block_parts + part + 1 : 0);
      }
    }
    if (problem_.parts.data != nullptr) return;

#pragma unroll 1
    for (int pass = 0; pass < Tile::passes; ++pass) {
      const int own_expert = expert + pass * Tile::pass_experts;
      if (pass > 0) read_second_pass(total);
      for_each_pair(total, [&](int /*down*/, int right, float& first, float& second) {
        const float2 bias = *reinterpret_cast<const float2*>(&shared_.bias[own_expert + right]);
        first += bias.x;
        second += bias.y;
      });
      if (problem_.output.data != nullptr) output(token, own_expert).write_logits(total);
    }
  }

  __device__ __forceinline__ void stage_for_gate(int warp, Sums& total, GatingMemory<Tile>& staged) const {
    if (problem_.output.dtype != DType::fp32) {
#pragma unroll
      for (float& logit : total) logit = rounded_to(problem_.output.dtype, logit);
    }
    for_each_pair(total, [&](int down, int right, float first, float second) {
      *reinterpret_cast<float2*>(&staged.logits[token_of(warp) + down][expert_of(warp) + right]) = {first, second};
    });
  }

 private:
  using HiddenRing = RingDrainer<Tile::tokens>;
  using WeightRing = RingDrainer<Tile::pass_experts>;

  // Within the tile: where a warpgroup's sums start, and where a thread's do.
  static __device__ __forceinline__ int group_token(int warp) { return warp / 4 / Tile::expert_groups * 64; }
  static __device__ __forceinline__ int group_expert(int warp) {
    return warp / 4 % Tile::expert_groups * Tile::group_experts;
  }
  static __device__ __forceinline__ int token_of(int warp) {
    return group_token(warp) + warp % 4 * 16 + threadIdx.x % 32 / 4;
  }
  static __device__ __forceinline__ int expert_of(int warp) { return group_expert(warp) + threadIdx.x % 4 * 2; }

  static __device__ __forceinline__ void add(Sums& to, const Sums& from) {
#pragma unroll
    for (int i = 0; i < Tile::sums; ++i) to[i] += from[i];
  }

  static __device__ __forceinline__ void start_chain(Sums& chain, const OpenStage& states, const OpenStage& weights,
                                                     int continues) {
    const uint64_t a = states.first_block();
    const uint64_t b = weights.first_block();
    ptx::begin_wgmmas(chain);
#pragma unroll
    for (int block = 0; block < canonical::slice_blocks; ++block) {
      ptx::wgmma<Type>(chain, a + HiddenRing::offset_of(block), b + WeightRing::offset_of(block),
                       block > 0 ? 1 : continues);
    }
    ptx::commit_wgmmas();
  }

  __device__ __forceinline__ void add_slice(Sums (&part_sums)[Tile::passes], Sums& chain, HiddenRing& hidden,
                                            WeightRing& weight) const {
    const OpenStage states = hidden.open();
#pragma unroll
    for (int pass = 0; pass < Tile::passes; ++pass) {
      int term = 0;
#pragma unroll 1
      do {
        const OpenStage weights = weight.open();
        start_chain(chain, states, weights, term);
        ptx::finish_wgmmas<0>(chain);
        weight.release(weights);
      } while (++term < problem_.terms);
      if (pass + 1 == Tile::passes) hidden.release(states);
      add(part_sums[pass], chain);
    }
  }

  // A small tile would leave the tensor cores idle for as long between slices as it keeps them busy.
  static __device__ __forceinline__ void add_two_slices(Sums& part_sums, Sums (&chains)[2], HiddenRing& hidden,
                                                        WeightRing& weight) {
    OpenStage states[2], weights[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      states[i] = hidden.open();
      weights[i] = weight.open();
      start_chain(chains[i], states[i], weights[i], 0);
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      i == 0 ? ptx::finish_wgmmas<1>(chains[0]) : ptx::finish_wgmmas<0>(chains[1]);
      hidden.release(states[i]);
      weight.release(weights[i]);
      add(part_sums, chains[i]);
    }
  }

  __device__ __forceinline__ float4& second_pass(int i) const {
    return second_pass_[i / 4 * 32 * Tile::multiplying_warps + threadIdx.x];
  }

  __device__ __forceinline__ void add_to_second_pass(const Sums& sums, bool first) const {
#pragma unroll
    for (int i = 0; i < Tile::sums; i += 4) {
      const float4 old = first ? float4{} : second_pass(i);
      second_pass(i) = {old.x + sums[i], old.y + sums[i + 1], old.z + sums[i + 2], old.w + sums[i + 3]};
    }
  }

  __device__ __forceinline__ void read_second_pass(Sums& sums) const {
#pragma unroll
    for (int i = 0; i < Tile::sums; i += 4) {
      const float4 four = second_pass(i);
      sums[i] = four.x, sums[i + 1] = four.y, sums[i + 2] = four.z, sums[i + 3] = four.w;
    }
  }

  __device__ __forceinline__ WgmmaOutput<Tile::sums> output(int token, int expert) const {
    return {problem_, Tile::first_token() + token, Tile::first_expert() + expert};
  }

  const WgmmaProblem& problem_;
  Shared& shared_;
  float4* const second_pass_;
  const uint32_t hidden_stages_, weight_stages_;
  const int first_slice_, end_slice_;
};

#endif

template <DType Type, class Tile, bool Gates>
__global__ void __launch_bounds__(Gates ? gating_threads : Tile::threads, 1)
    wgmma_kernel(const __grid_constant__ WgmmaProblem problem) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  using Block = WgmmaBlock<Type, Tile>;
  extern __shared__ std::byte wgmma_memory[];
  __shared__ typename Block::Shared shared;
  std::byte* const stages = wgmma_memory + (-ptx::shared_address(wgmma_memory) & 1023);  // as the swizzle needs
  const int warp = ptx::warp_index();
  if (warp < max_ring_stages && ptx::elect_one()) {
    if (warp < 2) ptx::prefetch_map(warp == 0 ? problem.weight_map : problem.hidden_map);
    shared.hidden.init(problem.hidden_ring, warp, Tile::multiplying_warps);
    shared.weight.init(problem.weight_ring, warp, Tile::multiplying_warps);
    ptx::publish_barriers();
  }
  Block block(problem, shared, stages);
  if constexpr (Gates) block.load_bias();
  __syncthreads();
  if (problem.hidden_ring.partner_bit != 0 || problem.weight_ring.partner_bit != 0) {
    ptx::cluster_arrive();
    ptx::cluster_wait();
  }
  ptx::launch_dependents();

  typename Block::Sums total = {};
  if (warp < Tile::multiplying_warps) {
    if constexpr (Tile::borrows_registers) ptx::raise_registers<232>();
    if constexpr (!Gates) {
      block.load_bias();  // later than above, so that no copy waits for it
      ptx::synchronize_first<32 * Tile::multiplying_warps>();
    }
    block.multiply(warp, total);
  } else {
    if constexpr (Tile::borrows_registers) ptx::lower_registers<40>();
    if (warp == Tile::multiplying_warps) block.copy_weights();
    if (warp == Tile::multiplying_warps + 1) block.copy_hidden_states();
    __syncwarp();
  }
  if constexpr (Gates) {
    auto& staged = *reinterpret_cast<GatingMemory<Tile>*>(stages);
    ptx::wait_for_producer();
    __syncthreads();
    if (warp < Tile::multiplying_warps) block.stage_for_gate(warp, total, staged);
    __syncthreads();
    GatingMemory<Tile>::Shapes::visit_first(problem.gate,
                                            [&]<class Shape>(Shape) { gate_tile<Shape>(problem, staged, warp); });
  }
#endif
}

}  // namespace routerlab::kernels
