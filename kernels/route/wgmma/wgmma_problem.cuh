// What the wgmma kernels are given.
#pragma once

#include "kernels/route/gate/gate_problem.h"
#include "kernels/route/operands.h"
#include "kernels/route/plan/plan.h"
#include "kernels/route/wgmma/slice_ring.cuh"
#include "kernels/route/wgmma/wgmma_tile.cuh"

namespace routerlab::kernels {

struct WgmmaProblem {
  CUtensorMap hidden_map;
  CUtensorMap weight_map;  // of 16-bit values: weights, halves of fp32 ones, or the matrices of their three terms
  RingShape hidden_ring, weight_ring;
  int tokens, experts, slices, slices_per_part;
  int terms;         // matrices
  int grid_parts;    // of all the rows of clusters that the batch has, laid end to end
  int stream_parts;  // a run of them, which passes through one pair of rings
  int stream_bytes;  // of those rings
  PartSums parts;    // null unless a second kernel adds them
  float* mailbox;
  float* handed_sums;  // null unless runs end within tiles
  LogitsOutput output;
  GateProblem gate;
};

}  // namespace routerlab::kernels
