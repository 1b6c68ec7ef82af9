// A token's gate for the lowest latency: several warps fetch and score its logits, and the first then chooses.
#pragma once

#include "kernels/route/gate/row_gate.cuh"

namespace routerlab::kernels {

// Each of the block's first Shape::threads threads takes the experts t, t + Shape::threads and so on. Their `Reader` is
// made before the PDL wait, gives their logits after it, and is closed once nothing waits for it.
template <class Shape, template <int, int> class Reader, class Writer = SlotWriter, class Source, class... More>
__device__ __forceinline__ void gate_by_team(const GateProblem& problem, const Source& source, int token,
                                             RowGate<Shape>& row, More... for_writer) {
  constexpr int threads = Shape::threads;
  constexpr int count = 32 * Shape::chunks / threads;
  const int warp = ptx::warp_index();
  if (warp >= threads / 32) return;
  const GateProblem gate = Shape::assumed(problem);
  Writer writer(gate, token, for_writer...);
  if (problem.router_may_change) ptx::wait_for_producer();
  Reader<threads, count> reader(source, token, threadIdx.x, gate.experts);
  float selection_biases[count];
#pragma unroll
  for (int j = 0; j < count; ++j)
    selection_biases[j] = row.template selection_bias<true>(gate, threadIdx.x + j * threads);

  ptx::keep_order(problem.experts);
  ptx::wait_for_producer();
  writer.template read_token<Shape::kind>(gate, token);
  float logits[count];
  reader.read(logits);
  row.template stage<threads>(gate, threadIdx.x, logits, selection_biases);
  ptx::synchronize_first<threads>();
  if (warp == 0) row.finish(gate, writer);
  reader.close(logits);
}

// The same as a kernel of its own, with a block for each token.
template <class Shape, template <int, int> class Reader, class Source>
__global__ void __launch_bounds__(Shape::threads)
    gate_block_kernel(const __grid_constant__ Source source, const __grid_constant__ GateProblem gate) {
  __shared__ RowGate<Shape> row;
  if (gate.router_may_change) ptx::wait_for_producer();
  ptx::launch_dependents();
  gate_by_team<Shape, Reader>(gate, source, blockIdx.x, row);
}

}  // namespace routerlab::kernels
