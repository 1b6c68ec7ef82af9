// mma with H split over a cluster of 8 blocks, one for each part. Each block sends the others their eighth of its
// sums, through distributed shared memory, and finishes its own eighth of the tile's logits.
#pragma once

#include "kernels/route/logit_writer.cuh"
#include "kernels/route/mma/part_tile.cuh"

namespace routerlab::kernels {

// The grid is (parts, expert tiles, token tiles).
template <class Tile, int MinBlocks>
__global__ void __launch_bounds__(32 * max_part_warps, MinBlocks)
    mma_logits_cluster_kernel(const __grid_constant__ Operands operands, const __grid_constant__ LogitsOutput output) {
#if __CUDA_ARCH__ >= 900
  constexpr int own_quads = Tile::quads / canonical::parts;
  __shared__ typename Tile::SliceSums slice_sums;
  __shared__ alignas(16) float parts[canonical::parts][4 * own_quads];
  __shared__ uint64_t parts_arrived;
  const int first_expert = blockIdx.y * Tile::experts;
  const int first_token = blockIdx.z * Tile::tokens;
  Tile tile(operands, blockIdx.x, first_expert, first_token, slice_sums);
  if (!operands.router_may_change) ptx::launch_dependents();
  if (threadIdx.x == 0) ptx::expect_bytes_once(&parts_arrived, sizeof(parts));
  ptx::cluster_arrive();

  const int owner = threadIdx.x / own_quads % canonical::parts;
  const uint32_t place =
      ptx::computed_now(ptx::address_in_block(&parts[blockIdx.x][threadIdx.x % own_quads * 4], owner));
  const uint32_t barrier = ptx::computed_now(ptx::address_in_block(&parts_arrived, owner));
  const bool finishes = threadIdx.x < 4 * own_quads;
  const uint32_t quad = blockIdx.x * own_quads + threadIdx.x / 4;
  const int expert = first_expert + Tile::expert_of(quad) + threadIdx.x % 4 / 2;
  const int token = first_token + Tile::token_of(quad) + threadIdx.x % 2;
  ptx::cluster_wait();
  tile.settle_router();
  if (operands.router_may_change) ptx::launch_dependents();
  LogitWriter writer(output, token, expert, finishes && token < operands.tokens && expert < operands.experts);

  const float4 sums = tile.sum([&](auto& states) {
    tile.load_states(states);
    writer.widen_bias(output);
  });
  if (threadIdx.x < Tile::quads) ptx::send_to_block(place, sums, barrier);
  if (!finishes) return;
  ptx::wait_for_phase(ptx::shared_address(&parts_arrived), 0);
  float logit = parts[0][threadIdx.x];
#pragma unroll
  for (int part = 1; part < canonical::parts; ++part) logit += parts[part][threadIdx.x];
  writer.write(output, writer.with_bias(logit));
#endif
}

}  // namespace routerlab::kernels
