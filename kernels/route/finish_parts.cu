// The second kernel of a split over H: a block adds up a token's parts, and gates it if ids are wanted.
#include "kernels/common/launch.cuh"
#include "kernels/route/parts_reader.cuh"
#include "kernels/route/planned_kernels.h"

namespace routerlab::kernels {
namespace {

__global__ void add_parts_kernel(const __grid_constant__ PartsToLogits source, int experts) {
  ptx::launch_dependents();
  add_up_logits<false>(source, blockIdx.x, experts);
}

}  // namespace

cudaError_t finish_parts(const RouterView& router, const PartSums& parts, const RouteBuffers& buffers,
                         const LaunchOptions& options) {
  const PartsToLogits source{parts, LogitsOutput(router, buffers.logits)};
  const dim3 grid(buffers.hidden.rows);
  if (!buffers.ids) {
    return launch(add_parts_kernel, {.grid = grid, .threads = 32 * parts.chunks}, options, source, router.spec.experts);
  }
  const GateProblem gate(router, source.output.dtype, buffers.tokens, buffers.ids, buffers.weights);
  cudaError_t status = cudaErrorInvalidValue;
  FewGateShapes::Then<WidestGateShape>::visit_first(gate, [&]<class Shape>(Shape) {
    status = launch(gate_block_kernel<Shape, StoredPartsReader, PartsToLogits>,
                    {.grid = grid, .threads = Shape::threads}, options, source, gate);
  });
  return status;
}

}  // namespace routerlab::kernels
