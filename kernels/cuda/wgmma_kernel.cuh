// Logits for large M. One warp streams weights into shared memory, from before the PDL wait, and another streams hidden
// states. Warpgroups walk the slices in the canonical order with three accumulators: the slice, which the tensor cores
// own, the part, and the logit. While one warpgroup adds its slice to its part, the tensor cores work for the other.
//
// With too few tiles to fill the GPU, blocks split H. They write their parts, and a second kernel adds those up.
#pragma once

#include "kernels/cuda/logit_writer.cuh"
#include "kernels/cuda/slice_ring.cuh"
#include "kernels/cuda/team_gate.cuh"

namespace routerlab::kernels {

struct WgmmaProblem {
  CUtensorMap hidden_map;
  CUtensorMap weight_map;  // with three terms, their matrices follow each other
  RingShape hidden_ring, weight_ring;
  int tokens, experts, slices, slices_per_part;
  int terms;
  int block_parts;  // canonical::parts / split
  PartSums parts;   // null without a split
  LogitsOutput output;
  GateProblem gate;
};

// Warpgroups take 64 tokens by GroupExperts experts each.
template <int TokenGroups, int ExpertGroups, int GroupExperts>
struct WgmmaTile {
  static constexpr int tokens = 64 * TokenGroups;
  static constexpr int experts = ExpertGroups * GroupExperts;
  static constexpr int expert_groups = ExpertGroups;
  static constexpr int group_experts = GroupExperts;
  static constexpr int multiplying_warps = 4 * TokenGroups * ExpertGroups;
  static constexpr int threads = 32 * (multiplying_warps + 4);
  static constexpr int sums = GroupExperts / 2;
  static constexpr bool borrows_registers = 3 * sums > 128;  // from the warpgroup that only copies
};

constexpr int gating_threads = 384;

// What the stages become for the gate in the epilogue.
template <class Tile>
struct GatingMemory {
  using General = GateShape<GateKind::general, Tile::experts / 32>;
  using Shapes = GateShapes<GateShape<GateKind::top_logits, General::chunks, 4>,
                            GateShape<GateKind::top_logits, General::chunks, 8>, General>;

  float logits[Tile::tokens][Tile::experts + 8];  // the gap spreads a warp's stores over all banks
  RowGate<General> rows[gating_threads / 32];
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// The grid is (expert tiles, token tiles, split).
template <DType Type, class Tile>
class WgmmaBlock {
 public:
  struct Shared {
    RingBarriers hidden, weight;
    alignas(8) float bias[Tile::experts];
  };

  __device__ __forceinline__ WgmmaBlock(const WgmmaProblem& problem, Shared& shared, uint32_t stages)
      : problem_(problem),
        shared_(shared),
        hidden_stages_(stages),
        weight_stages_(stages + problem.hidden_ring.stages * RingPlace<Tile::tokens>::stage_bytes),
        first_slice_(blockIdx.z * problem.block_parts * problem.slices_per_part),
        end_slice_(min(problem.slices, first_slice_ + problem.block_parts * problem.slices_per_part)) {}

  __device__ __forceinline__ void copy_weights() {
    RingFiller<Tile::experts> ring(problem_.weight_ring, shared_.weight, weight_stages_, problem_.weight_map);
    if (!ptx::elect_one()) return;
    if (problem_.terms > 1) ptx::wait_for_producer();  // which wrote the terms
#pragma unroll 1
    for (int slice = first_slice_; slice < end_slice_; ++slice) {
#pragma unroll 1
      for (int term = 0; term < problem_.terms; ++term) ring.fill(slice, term * problem_.experts + first_expert());
    }
    ring.wait_for_partner();
  }

  __device__ __forceinline__ void copy_hidden_states() {
    RingFiller<Tile::tokens> ring(problem_.hidden_ring, shared_.hidden, hidden_stages_, problem_.hidden_map);
    if (!ptx::elect_one()) return;
    ptx::wait_for_producer();
#pragma unroll 1
    for (int slice = first_slice_; slice < end_slice_; ++slice) ring.fill(slice, first_token());
    ring.wait_for_partner();
  }

  // Writes the logits or the parts, and leaves the logits in `staged` too unless that is null.
  __device__ __forceinline__ void multiply(int warp, GatingMemory<Tile>* staged) {
    const int group_token = warp / 4 / Tile::expert_groups * 64;
    const int group_expert = warp / 4 % Tile::expert_groups * Tile::group_experts;
    const int token = group_token + warp % 4 * 16 + threadIdx.x % 32 / 4;
    const int expert = group_expert + threadIdx.x % 4 * 2;
    if (threadIdx.x < Tile::experts) {
      const int own = first_expert() + threadIdx.x;
      shared_.bias[threadIdx.x] = bias_of(problem_.output, own, own < problem_.experts);
    }
    ptx::synchronize_first<32 * Tile::multiplying_warps>();
    HiddenRing hidden(problem_.hidden_ring, shared_.hidden, hidden_stages_, group_token);
    WeightRing weight(problem_.weight_ring, shared_.weight, weight_stages_, group_expert);
    ptx::wait_for_producer();

    float total[Tile::sums] = {};
    float chain[Tile::sums] = {};
    int slices_left = end_slice_ - first_slice_;
#pragma unroll 1
    for (int part = 0; part < problem_.block_parts; ++part) {
      float part_sums[Tile::sums] = {};
      const int count = min(slices_left, problem_.slices_per_part);
      slices_left -= count;
#pragma unroll 1
      for (int left = count; left > 0; --left) {
        multiply_slice(chain, hidden, weight);
#pragma unroll
        for (int i = 0; i < Tile::sums; ++i) part_sums[i] += chain[i];
      }
#pragma unroll
      for (int i = 0; i < Tile::sums; ++i) total[i] += part_sums[i];
      // Parts are added from the left, so only the first block can add its own together.
      if (problem_.parts.data != nullptr && (blockIdx.z > 0 || part + 1 == problem_.block_parts)) {
        write_part(total, blockIdx.z > 0 ? (blockIdx.z - 1) * problem_.block_parts + part + 1 : 0, token, expert);
      }
    }
    if (problem_.parts.data != nullptr) return;

    for_each_pair(total, [&](int /*down*/, int right, float& first, float& second) {
      const float2 bias = *reinterpret_cast<const float2*>(&shared_.bias[expert + right]);
      first += bias.x;
      second += bias.y;
    });
    if (problem_.output.data != nullptr) write_logits(total, token, expert);
    if (staged == nullptr) return;
    if (problem_.output.dtype != DType::fp32) {
#pragma unroll
      for (float& logit : total) logit = rounded_to(problem_.output.dtype, logit);
    }
    ptx::synchronize_first<32 * Tile::multiplying_warps>();
    for_each_pair(total, [&](int down, int right, float first, float second) {
      *reinterpret_cast<float2*>(&staged->logits[token + down][expert + right]) = {first, second};
    });
  }

 private:
  using HiddenRing = RingDrainer<Tile::tokens>;
  using WeightRing = RingDrainer<Tile::experts>;
  using Sums = float[Tile::sums];

  static __device__ __forceinline__ int first_expert() { return blockIdx.x * Tile::experts; }
  static __device__ __forceinline__ int first_token() { return blockIdx.y * Tile::tokens; }

  __device__ __forceinline__ void multiply_slice(Sums& chain, HiddenRing& hidden, WeightRing& weight) const {
    hidden.wait();
    int term = 0;
#pragma unroll 1
    do {
      const uint64_t states = hidden.first_block();
      const uint64_t weights = weight.first_block();
      weight.wait();
      ptx::begin_wgmmas(chain);
#pragma unroll
      for (int block = 0; block < canonical::slice_blocks; ++block) {
        ptx::wgmma<Type>(chain, states + hidden.offset_of(block), weights + weight.offset_of(block),
                         block > 0 ? 1 : term);
      }
      ptx::finish_wgmmas(chain);
      weight.release();
    } while (++term < problem_.terms);
    hidden.release();
  }

  // Calls visit(tokens down, experts to the right, a sum, its right neighbour).
  template <class Visit>
  static __device__ __forceinline__ void for_each_pair(Sums& sums, Visit visit) {
#pragma unroll
    for (int i = 0; i < Tile::sums; i += 2) visit(i % 4 * 4, i / 4 * 8, sums[i], sums[i + 1]);
  }

  // Clears the sums.
  __device__ __forceinline__ void write_part(Sums& sums, int line, int token, int expert) const {
    const PartSums& parts = problem_.parts;
    const int live_tokens = problem_.tokens - first_token() - token;
    const int live_experts = problem_.experts - first_expert() - expert;
    float* const upper = parts.at(first_token() + token, line, first_expert() + expert);
    float* const lower = upper + 8 * parts.token_floats();
#pragma unroll
    for (int i = 0; i < Tile::sums; i += 8) {
      const int right = 2 * i;
      const int offset = right / PartSums::line * canonical::parts * PartSums::line + right % PartSums::line;
      if (right >= live_experts) break;
      if (live_tokens > 0)
        *reinterpret_cast<float4*>(upper + offset) = {sums[i], sums[i + 1], sums[i + 4], sums[i + 5]};
      if (live_tokens > 8)
        *reinterpret_cast<float4*>(lower + offset) = {sums[i + 2], sums[i + 3], sums[i + 6], sums[i + 7]};
    }
#pragma unroll
    for (float& sum : sums) sum = 0;
  }

  __device__ __forceinline__ void write_logits(Sums& sums, int token, int expert) const {
    const LogitsOutput& output = problem_.output;
    const int live_tokens = problem_.tokens - first_token() - token;
    const int live_experts = problem_.experts - first_expert() - expert;
    const int64_t corner = (first_token() + token) * output.stride + first_expert() + expert;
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
          if (down < live_tokens && right < live_experts)
            *reinterpret_cast<Pair*>(place) = {narrow(first), narrow(second)};
        });
        return;
      }
      for_each_pair(sums, [&](int down, int right, float first, float second) {
        Element* place = (down == 0 ? upper : lower) + right;
        if (down < live_tokens && right < live_experts) place[0] = narrow(first);
        if (down < live_tokens && right + 1 < live_experts) place[1] = narrow(second);
      });
    };
    if (output.dtype == DType::fp32) {
      write_as(float{}, [](float value) { return value; });
    } else {
      write_as(uint16_t{}, [&](float value) { return narrowed_to(output.dtype, value); });
    }
  }

  const WgmmaProblem& problem_;
  Shared& shared_;
  const uint32_t hidden_stages_, weight_stages_;
  const int first_slice_, end_slice_;
};

// Every warp of the block gates some of the tile's tokens.
template <class Shape, class Tile>
__device__ __forceinline__ void gate_tile(const WgmmaProblem& problem, GatingMemory<Tile>& staged, int warp) {
  const GateProblem gate = Shape::assumed(problem.gate);
  auto& row = reinterpret_cast<RowGate<Shape>&>(staged.rows[warp]);
  const int lane = threadIdx.x % 32;
  float selection_biases[Shape::chunks];
#pragma unroll
  for (int j = 0; j < Shape::chunks; ++j) selection_biases[j] = row.selection_bias(gate, 32 * j + lane);
  const int first_token = blockIdx.y * Tile::tokens;
#pragma unroll 1
  for (int own = warp; own < min(Tile::tokens, problem.tokens - first_token); own += gating_threads / 32) {
    SlotWriter writer(gate, first_token + own);
    writer.read_token<Shape::kind>(gate, first_token + own);
    float logits[Shape::chunks];
#pragma unroll
    for (int j = 0; j < Shape::chunks; ++j) logits[j] = staged.logits[own][32 * j + lane];
    __syncwarp();
    row.template stage<32>(gate, lane, logits, selection_biases);
    __syncwarp();
    row.finish(gate, writer);
  }
}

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
  __syncthreads();
  if (problem.hidden_ring.partner_bit != 0 || problem.weight_ring.partner_bit != 0) {
    ptx::cluster_arrive();
    ptx::cluster_wait();
  }
  ptx::launch_dependents();

  auto* const staged = Gates ? reinterpret_cast<GatingMemory<Tile>*>(stages) : nullptr;
  Block block(problem, shared, ptx::shared_address(stages));
  if (warp < Tile::multiplying_warps) {
    if constexpr (Tile::borrows_registers) ptx::raise_registers<232>();
    block.multiply(warp, staged);
  } else {
    if constexpr (Tile::borrows_registers) ptx::lower_registers<40>();
    if (warp == Tile::multiplying_warps) block.copy_weights();
    if (warp == Tile::multiplying_warps + 1) block.copy_hidden_states();
    __syncwarp();
  }
  if constexpr (Gates) {
    ptx::wait_for_producer();
    __syncthreads();
    GatingMemory<Tile>::Shapes::visit_first(problem.gate,
                                            [&]<class Shape>(Shape) { gate_tile<Shape>(problem, *staged, warp); });
  }
#endif
}

}  // namespace routerlab::kernels
