// At small M a router waits for memory, and one multiprocessor pulls bytes slowly. So a block takes just one part of H
// for a small tile of logits, each of its warps takes a slice, and weights go to registers before the PDL wait.
#pragma once

#include "kernels/route/mma/slice_rows.cuh"
#include "kernels/route/operands.h"
#include "kernels/route/plan/plan.h"

namespace routerlab::kernels {

constexpr int max_part_warps = canonical::slices_per_part(max_quick_hidden);

// The tile is made of fragments of 16 experts by 8 tokens. Thread t ends with the sums that lane t % 32 of an mma.sync
// holds of fragment t / 32: those of two neighbouring experts and two neighbouring tokens.
// A Quick tile needs aligned rows, and a warp for every slice of a part.
template <class WeightRow, int ExpertFragments, int TokenFragments, bool Quick = true>
class PartTile {
 public:
  static constexpr int experts = 16 * ExpertFragments;
  static constexpr int tokens = 8 * TokenFragments;
  static constexpr int quads = 32 * ExpertFragments * TokenFragments;
  using SliceSums = float4[max_part_warps][quads];

  // Within the tile. A quad holds (expert, token), (expert, token + 1), (expert + 1, token), (expert + 1, token + 1).
  static __device__ __forceinline__ int expert_of(uint32_t quad) {
    return quad / 32 / TokenFragments * 16 + quad % 32 / 4 * 2;
  }
  static __device__ __forceinline__ int token_of(uint32_t quad) {
    return quad / 32 % TokenFragments * 8 + quad % 4 * 2;
  }

  // Whose sums are added. Any others may leave at once.
  static __device__ __forceinline__ int needed_warps(const Operands& operands) {
    static_assert(quads <= 32 * max_part_warps / 2);
    return operands.slices_per_part > max_part_warps / 2 ? max_part_warps : max_part_warps / 2;
  }

  // Starts to load the weights.
  __device__ __forceinline__ PartTile(const Operands& operands, int part, int first_expert, int first_token,
                                      SliceSums& slice_sums)
      : operands_(operands), slice_sums_(slice_sums) {
    const int warp = threadIdx.x / 32;
    const int row = threadIdx.x % 32 / 4;
    const int first_column = part * operands.slices_per_part * canonical::slice_columns;
    end_column_ = min(operands.columns, first_column + operands.slices_per_part * canonical::slice_columns);
    column_ = first_column + warp * canonical::slice_columns;
    live_experts_ = operands.experts - (first_expert + 2 * row);
    weight_ = static_cast<const Element*>(operands.weight) + (first_expert + 2 * row) * operands.weight_stride +
              WeightRow::lane_column();
    operands.router_may_change ? prefetch_weights() : load_weights();
    live_tokens_ = operands.tokens - (first_token + row);
    hidden_ = ptx::computed_now(operands.hidden + (first_token + row) * operands.hidden_stride + column_ +
                                SliceRow::lane_column());
    if (threadIdx.x < quads) {
#pragma unroll 1
      for (int absent = blockDim.x / 32; absent < max_part_warps; ++absent) slice_sums[absent][threadIdx.x] = {};
    }
  }

  // Of this warp's slice, and of the part.
  __device__ __forceinline__ int column() const { return column_; }
  __device__ __forceinline__ int end_column() const { return end_column_; }

  // Starts to load this lane's share of the hidden states.
  __device__ __forceinline__ void load_states(SliceRow (&states)[TokenFragments]) const {
#pragma unroll
    for (int t = 0; t < TokenFragments; ++t) {
      states[t].template load<false, Quick>(hidden_ + 8 * t * operands_.hidden_stride,
                                            8 * t < live_tokens_ ? end_column_ - column_ - SliceRow::lane_column() : 0);
    }
    ptx::keep_order(operands_.columns);
  }

  // Before anything else of the router is read.
  __device__ __forceinline__ void settle_router() {
    if (!operands_.router_may_change) return;
    ptx::wait_for_producer();
    load_weights();
  }

  // Waits for the producer. Then `get_states` fills its argument, as `load_states` does.
  template <class GetStates>
  __device__ __forceinline__ float4 sum(GetStates get_states) {
    ptx::keep_order(operands_.tokens);
    ptx::wait_for_producer();
    float4 total = {};
    add_slices(total, get_states);
#pragma unroll 1
    for (int done = max_part_warps; !Quick && done < operands_.slices_per_part; done += max_part_warps) {
      column_ += max_part_warps * canonical::slice_columns;
      hidden_ += max_part_warps * canonical::slice_columns;
      load_weights();
      __syncthreads();
      add_slices(total, [&](auto& states) { load_states(states); });
    }
    return total;
  }

 private:
  using Element = typename WeightRow::Element;

  __device__ __forceinline__ void prefetch_weights() const {
#pragma unroll
    for (int i = 0; i < 2 * ExpertFragments; ++i) {
      const int step = i / 2 * 16 + i % 2;
      if (step < live_experts_)
        prefetch_slice<WeightRow>(weight_ + step * operands_.weight_stride + column_, end_column_ - column_);
    }
  }

  __device__ __forceinline__ void load_weights() {
#pragma unroll
    for (int i = 0; i < 2 * ExpertFragments; ++i) {
      const int step = i / 2 * 16 + i % 2;
      weights_[i].template load<true, Quick>(
          weight_ + step * operands_.weight_stride + column_,
          step < live_experts_ ? end_column_ - column_ - WeightRow::lane_column() : 0);
    }
  }

  template <class GetStates>
  __device__ __forceinline__ void add_slices(float4& total, GetStates get_states) {
    SliceRow states[TokenFragments];
    get_states(states);
    if (WeightRow::terms == 1 && operands_.fp16) {
      multiply<DType::fp16>(states);
    } else {
      multiply<DType::bf16>(states);
    }
    __syncthreads();
    if (threadIdx.x >= quads) return;
    needed_warps(operands_) == max_part_warps ? add_sums<max_part_warps>(total) : add_sums<max_part_warps / 2>(total);
  }

  template <int Slices>
  __device__ __forceinline__ void add_sums(float4& total) const {
#pragma unroll
    for (int slice = 0; slice < Slices; ++slice) {
      const float4 next = slice_sums_[slice][threadIdx.x];
      total = {total.x + next.x, total.y + next.y, total.z + next.z, total.w + next.w};
    }
  }

  template <DType Type>
  __device__ __forceinline__ void multiply(SliceRow (&states)[TokenFragments]) {
    float sums[ExpertFragments][TokenFragments][4] = {};
    multiply_slice<Type>(weights_, states, sums);
#pragma unroll
    for (int e = 0; e < ExpertFragments; ++e) {
#pragma unroll
      for (int t = 0; t < TokenFragments; ++t) {
        slice_sums_[threadIdx.x / 32][32 * (e * TokenFragments + t) + threadIdx.x % 32] = {
            sums[e][t][0], sums[e][t][1], sums[e][t][2], sums[e][t][3]};
      }
    }
  }

  const Operands& operands_;
  SliceSums& slice_sums_;
  const Element* weight_;
  const uint16_t* hidden_;
  int column_, end_column_, live_experts_, live_tokens_;
  WeightRow weights_[2 * ExpertFragments];
};

// A warp for each slice, and a thread for each quad.
inline int part_threads(const Operands& operands, int quads) {
  return max(32 * min(operands.slices_per_part, max_part_warps), quads);
}

}  // namespace routerlab::kernels
