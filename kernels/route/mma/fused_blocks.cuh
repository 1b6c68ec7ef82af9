// The two kinds of block in a launch that goes from hidden states to ids. The grid is (parts, expert tiles and then a
// row for every 8 tokens of a tile, token tiles).
#pragma once

#include "kernels/common/launch.cuh"
#include "kernels/route/mma/part_tile.cuh"
#include "kernels/route/parts_reader.cuh"
#include "kernels/route/route.h"

namespace routerlab::kernels {

struct FusedProblem {
  Operands operands;
  PartsToLogits mailbox;
  GateProblem gate;

  FusedProblem(const RouterView& router, const RouteBuffers& buffers)
      : operands(router, buffers.hidden),
        mailbox{PartSums(buffers.mailbox.data(), router.spec.experts), LogitsOutput(router, buffers.logits)},
        gate(router, mailbox.output.dtype, buffers.tokens, buffers.ids, buffers.weights) {}

  dim3 grid(int tile_experts, int tile_tokens) const {
    const int waiting_rows = ceil_div(std::min(operands.tokens, tile_tokens), canonical::parts);
    return dim3(canonical::parts, ceil_div(operands.experts, tile_experts) + waiting_rows,
                ceil_div(operands.tokens, tile_tokens));
  }
};

template <class Tile>
__device__ __forceinline__ bool computes_part(const FusedProblem& problem) {
  return __builtin_expect(blockIdx.y * Tile::experts < static_cast<uint32_t>(problem.operands.experts), 1);
}

// Of any other block. It may lie beyond the batch.
template <class Tile>
__device__ __forceinline__ int awaited_token(const FusedProblem& problem) {
  const uint32_t experts = problem.operands.experts;
  const int waiting_row = blockIdx.y - (experts + Tile::experts - 1) / Tile::experts;
  return blockIdx.z * Tile::tokens + waiting_row * canonical::parts + blockIdx.x;
}

template <class Tile>
__device__ __forceinline__ Tile own_tile(const FusedProblem& problem, typename Tile::SliceSums& slice_sums) {
  return Tile(problem.operands, blockIdx.x, blockIdx.y * Tile::experts, blockIdx.z * Tile::tokens, slice_sums);
}

// `get_states` is that of Tile::sum.
template <class Tile, class GetStates>
__device__ __forceinline__ void post_part(const FusedProblem& problem, Tile& tile, GetStates get_states) {
  const Operands& operands = problem.operands;
  const int expert = blockIdx.y * Tile::experts + Tile::expert_of(threadIdx.x);
  const int token = blockIdx.z * Tile::tokens + Tile::token_of(threadIdx.x);
  const PartSums& parts = problem.mailbox.parts;
  float* const words = ptx::computed_now(parts.at(token, blockIdx.x, expert));
  float* const next_words = ptx::computed_now(words + parts.token_floats());
  const int live_tokens =
      ptx::computed_now(threadIdx.x < Tile::quads && expert < operands.experts ? operands.tokens - token : 0);
  const uint32_t second_exists = ptx::computed_now(expert + 1 < operands.experts ? ~0 : 0);

  tile.settle_router();
  // The next kernel is let in only when these blocks end: starting it costs time that they need, and the gate has time.
  const float4 sums = tile.sum(get_states);
  if (live_tokens > 0) ptx::store_relaxed(words, mailed(sums.x), mailed(sums.z) & second_exists);
  if (live_tokens > 1) ptx::store_relaxed(next_words, mailed(sums.y), mailed(sums.w) & second_exists);
}

template <class Tile>
__device__ __forceinline__ void multiply_part(const FusedProblem& problem, typename Tile::SliceSums& slice_sums) {
  Tile tile = own_tile<Tile>(problem, slice_sums);
  post_part(problem, tile, [&](auto& states) { tile.load_states(states); });
}

}  // namespace routerlab::kernels
