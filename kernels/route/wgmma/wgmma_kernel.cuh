// Logits for large M. Warpgroups walk the slices in the canonical order with three accumulators: the slice, which the
// tensor cores own, the part, and the logit. While one warpgroup adds its slice to its part, the tensor cores work for
// the other.
//
// Blocks of 128 tokens take equal runs of parts, so that all end together and their rings stay full between tiles.
// With too few tiles to fill the GPU, blocks split H. They write their parts, and a second kernel adds those up.
#pragma once

#include "kernels/route/wgmma/hand_over.cuh"
#include "kernels/route/wgmma/part_multiplier.cuh"
#include "kernels/route/wgmma/wgmma_gate.cuh"
#include "kernels/route/wgmma/wgmma_output.cuh"

namespace routerlab::kernels {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <DType Type, class Tile>
class WgmmaBlock {
 public:
  using Sums = float[Tile::sums];

  __device__ __forceinline__ WgmmaBlock(const WgmmaProblem& problem, const TileBias<Tile>& bias, std::byte* memory)
      : problem_(problem), bias_(bias), second_pass_(memory) {}

  // Writes the logits or the parts. `total` starts at zero, and ends as the thread's logits.
  __device__ __forceinline__ void multiply(const SliceStream<Tile>& stream, int warp, Sums& total) {
    PartMultiplier<Type, Tile> multiplier(stream, warp);
    ptx::wait_for_producer();
#pragma unroll 1
    for (Run<Tile> run = stream.run;;) {
      multiply_tile(multiplier, run, warp, total);
      if (!run.go_to_next_tile()) break;
#pragma unroll
      for (float& sum : total) sum = 0;
    }
    multiplier.finish();
  }

  __device__ __forceinline__ void stage_for_gate(int warp, Sums& total, GatingMemory<Tile>& staged) const {
    if (problem_.output.dtype != DType::fp32) {
#pragma unroll
      for (float& logit : total) logit = rounded_to(problem_.output.dtype, logit);
    }
    Tile::for_each_pair(total, [&](int down, int right, float first, float second) {
      float* place = &staged.logits[Tile::token_of(warp) + down][Tile::expert_of(warp) + right];
      *reinterpret_cast<float2*>(place) = {first, second};
    });
  }

 private:
  __device__ __forceinline__ void multiply_tile(PartMultiplier<Type, Tile>& multiplier, const Run<Tile>& run, int warp,
                                                Sums& total) const {
    const int token = run.first_token() + Tile::token_of(warp);
    const int expert = Tile::expert_of(warp);  // within the tile
    const bool hands_over = Tile::takes_runs && Tile::passes == 1 && problem_.handed_sums != nullptr;
#pragma unroll 1
    for (int part = run.first_part(); part < run.end_part(); ++part) {
      Sums part_sums[Tile::passes] = {};
      multiplier.add_part(part, part_sums);
      // As late as the order allows: `total` holds one part at most.
      if (hands_over && run.first_part() > 0 && part == min(run.first_part() + 1, canonical::parts - 1)) {
        HandOver<Tile>(problem_, run.earlier_row()).take(total);
        multiplier.forget_slice();
      }
      add_sums(total, part_sums[0]);
      if constexpr (Tile::passes == 2) {
        add_to_second_pass(part_sums[1], part == 0);
      } else if (problem_.parts.data != nullptr && (blockIdx.z > 0 || part + 1 == run.end_part())) {
        // Parts are added from the left, so only the first block can add its own together.
        output(token, expert).write_part(total, part + 1 - problem_.stream_parts);
      }
    }
    if (problem_.parts.data != nullptr) return;
    if (hands_over && run.end_part() < canonical::parts) return HandOver<Tile>(problem_, blockIdx.y).give(total);

#pragma unroll 1
    for (int pass = 0; pass < Tile::passes; ++pass) {
      const int own_expert = expert + pass * Tile::pass_experts;
      if (pass > 0) second_pass_.read(total, threadIdx.x);
      Tile::gather_pairs(total);
      bias_.add_to(total, own_expert);
      if (problem_.output.data != nullptr) output(token, own_expert).write_logits(total);
    }
  }

  __device__ __forceinline__ void add_to_second_pass(const Sums& sums, bool first) const {
#pragma unroll
    for (int i = 0; i < Tile::sums; i += 4) {
      float4& kept = second_pass_.at(i, threadIdx.x);
      const float4 old = first ? float4{} : kept;
      kept = {old.x + sums[i], old.y + sums[i + 1], old.z + sums[i + 2], old.w + sums[i + 3]};
    }
  }

  __device__ __forceinline__ WgmmaOutput<Tile> output(int token, int expert) const {
    return {problem_, token, Tile::first_expert() + expert};
  }

  const WgmmaProblem& problem_;
  const TileBias<Tile>& bias_;
  const ParkedSums<32 * Tile::multiplying_warps> second_pass_;
};

#endif

template <DType Type, class Tile, bool Gates>
__global__ void __launch_bounds__(Gates ? gating_threads : Tile::threads, 1)
    wgmma_kernel(const __grid_constant__ WgmmaProblem problem) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ std::byte wgmma_memory[];
  __shared__ StreamBarriers barriers;
  __shared__ TileBias<Tile> bias;
  std::byte* const memory = aligned_for_stages(wgmma_memory);
  const int warp = ptx::warp_index();
  if (warp < max_ring_stages && ptx::elect_one()) {
    barriers.init(problem, warp, Tile::multiplying_warps);
    ptx::publish_barriers();
  }
  const SliceStream<Tile> stream(problem, barriers, memory + Tile::second_pass_bytes, blockIdx.z);
  WgmmaBlock<Type, Tile> block(problem, bias, memory);
  const bool has_early_bias = Gates && !problem.output.router_may_change;
  if (has_early_bias) bias.load(problem);
  wait_for_barriers(problem);
  if (!problem.output.router_may_change) ptx::launch_dependents();

  float total[Tile::sums] = {};
  if (warp < Tile::multiplying_warps) {
    if constexpr (Tile::borrows_registers) ptx::raise_registers<multiplying_registers>();
    if (!has_early_bias) {
      bias.load(problem);  // later than above, so that no copy waits for it
      ptx::synchronize_first<32 * Tile::multiplying_warps>();
    }
    block.multiply(stream, warp, total);
  } else {
    if constexpr (Tile::borrows_registers) ptx::lower_registers<copying_registers>();
    if (warp == Tile::multiplying_warps) stream.copy_weights();
    if (warp == Tile::multiplying_warps + 1) stream.copy_hidden_states();
    __syncwarp();
  }
  if constexpr (Gates) {
    auto& staged = *reinterpret_cast<GatingMemory<Tile>*>(memory);
    ptx::wait_for_producer();
    __syncthreads();
    if (warp < Tile::multiplying_warps) block.stage_for_gate(warp, total, staged);
    __syncthreads();
    __syncthreads();  // racecheck overlooks a single one where warpgroups have taken turns
    GatingMemory<Tile>::Shapes::visit_first(problem.gate,
                                            [&]<class Shape>(Shape) { gate_tile<Shape>(problem, staged, warp); });
  }
#endif
}

}  // namespace routerlab::kernels
