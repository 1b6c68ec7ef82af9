// The gate in wgmma's epilogue, for a tile that holds all the experts.
#pragma once

#include "kernels/route/gate/row_gate.cuh"
#include "kernels/route/wgmma/wgmma_problem.cuh"

namespace routerlab::kernels {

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

// Every warp of the block gates some of the tile's tokens.
template <class Shape, class Tile>
__device__ __forceinline__ void gate_tile(const WgmmaProblem& problem, GatingMemory<Tile>& staged, int warp) {
  const GateProblem gate = Shape::assumed(problem.gate);
  auto& row = reinterpret_cast<RowGate<Shape>&>(staged.rows[warp]);
  const int lane = threadIdx.x % 32;
  float selection_biases[Shape::chunks];
#pragma unroll
  for (int j = 0; j < Shape::chunks; ++j) selection_biases[j] = row.selection_bias(gate, 32 * j + lane);
  const int first_token = Tile::first_token();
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

}  // namespace routerlab::kernels
