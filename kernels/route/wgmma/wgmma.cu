// Launches the wgmma kernel that a plan names.
#include <array>

#include "kernels/common/driver.h"
#include "kernels/common/launch.cuh"
#include "kernels/route/planned_kernels.h"
#include "kernels/route/wgmma/wgmma_kernel.cuh"
#include "kernels/route/wgmma/wgmma_relay.cuh"

namespace routerlab::kernels {
namespace {

struct Variant {
  int weight_bytes, experts, tokens, passes, streams, threads;
  int second_pass_bytes;
  size_t gating_bytes;  // 0 without a gate
  void (*bf16)(WgmmaProblem);
  void (*fp16)(WgmmaProblem);
};

template <DType Type, class Tile, bool Gates>
constexpr auto kernel_of() {
  if constexpr (Tile::streams > 1) {
    return wgmma_relay_kernel<Type, Tile>;
  } else {
    return wgmma_kernel<Type, Tile, Gates>;
  }
}

template <class Tile, bool Gates = false>
constexpr Variant variant() {
  Variant result{Tile::splits_terms ? 4 : 2,
                 Tile::experts,
                 Tile::tokens,
                 Tile::passes,
                 Tile::streams,
                 Gates ? gating_threads : Tile::threads,
                 Tile::second_pass_bytes,
                 0,
                 kernel_of<DType::bf16, Tile, Gates>()};
  if constexpr (!Tile::splits_terms) result.fp16 = kernel_of<DType::fp16, Tile, Gates>();
  if constexpr (Gates) result.gating_bytes = sizeof(GatingMemory<Tile>);
  return result;
}

constexpr std::array variants = {variant<WgmmaTile<1, 1, 16>>(),
                                 variant<WgmmaTile<1, 1, 32>>(),
                                 variant<WgmmaTile<1, 1, 64>>(),
                                 variant<WgmmaTile<1, 1, 96>>(),
                                 variant<WgmmaTile<1, 1, 112>>(),
                                 variant<WgmmaTile<1, 2, 64>>(),
                                 variant<WgmmaTile<2, 1, 64>>(),
                                 variant<WgmmaTile<2, 1, 80>>(),
                                 variant<WgmmaTile<2, 1, 96>>(),
                                 variant<WgmmaTile<2, 1, 112>>(),
                                 variant<WgmmaTile<2, 1, 128>>(),
                                 variant<WgmmaTile<2, 1, 96, 2>>(),
                                 variant<FittedTile<1, 48>>(),
                                 variant<FittedTile<1, 80>>(),
                                 variant<FittedTile<1, 96>>(),
                                 variant<FittedTile<1, 112>>(),
                                 variant<FittedTile<2, 80>>(),
                                 variant<FittedTile<2, 96>>(),
                                 variant<FittedTile<2, 112>>(),
                                 variant<WgmmaTile<1, 1, 32>, true>(),
                                 variant<WgmmaTile<1, 1, 64>, true>(),
                                 variant<WgmmaTile<1, 2, 64>, true>(),
                                 variant<RelayTile<32>>(),
                                 variant<RelayTile<64>>(),
                                 variant<RelayTile<96>>(),
                                 variant<RelayTile<128>>(),
                                 variant<SplittingTile<WgmmaTile<1, 1, 64>>>(),
                                 variant<SplittingTile<WgmmaTile<2, 1, 64>>>(),
                                 variant<SplittingTile<RelayTile<64>>>()};

bool encode_map(CUtensorMap& map, const View& matrix, int box_rows) {
  static const auto encode = driver_function<PFN_cuTensorMapEncodeTiled_v12000>("cuTensorMapEncodeTiled");
  const cuuint64_t sizes[] = {static_cast<cuuint64_t>(matrix.row_bytes() / 2), static_cast<cuuint64_t>(matrix.rows)};
  const cuuint64_t stride = matrix.stride_bytes();
  const cuuint32_t box[] = {box_columns, static_cast<cuuint32_t>(box_rows)};
  const cuuint32_t steps[] = {1, 1};
  return encode != nullptr &&
         encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 2, matrix.data, sizes, &stride, box, steps,
                CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_128B,
                CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) == CUDA_SUCCESS;
}

// Gives both rings about as many slices as fit, and no more than the stream has: a small block starts sooner.
size_t size_rings(WgmmaProblem& problem, const Variant& variant) {
  const int budget = (224 * 1024 - variant.second_pass_bytes) / variant.streams;
  const int slices = problem.stream_parts * problem.slices_per_part;
  const int weights_per_slice = variant.weight_bytes / 2 * problem.terms * variant.passes;
  const int hidden_bytes = 2 * box_row_bytes * variant.tokens;
  const int weight_bytes = 2 * box_row_bytes * variant.experts / variant.passes;
  const int fitting_slices =
      variant.passes > 1 ? 2 : std::max<int>(2, ceil_div(budget, hidden_bytes + weights_per_slice * weight_bytes));
  const int hidden_stages = problem.hidden_ring.stages = std::min({slices, max_ring_stages, fitting_slices});
  const int weight_stages = problem.weight_ring.stages =
      std::min({slices * weights_per_slice, max_ring_stages, (budget - hidden_stages * hidden_bytes) / weight_bytes});
  problem.stream_bytes = hidden_stages * hidden_bytes + weight_stages * weight_bytes;
  return variant.second_pass_bytes + variant.streams * problem.stream_bytes;
}

cudaError_t launch_variant(const Variant& variant, WgmmaProblem& problem, const View& hidden, const View& weight,
                           const Plan& plan, const PlanGrid& grid, const PlanRuns& runs, const LaunchOptions& options) {
  const auto kernel = hidden.dtype == DType::fp16 ? variant.fp16 : variant.bf16;
  // First, because the runtime gives a new thread its context, and the driver encodes no map without one.
  if (const cudaError_t status = allow_shared_bytes(kernel, 225 * 1024); status != cudaSuccess) return status;
  if (!encode_map(problem.hidden_map, hidden, variant.tokens) ||
      !encode_map(problem.weight_map, weight, variant.experts / variant.passes)) {
    return cudaErrorInvalidValue;
  }
  const Geometry geometry{.grid = dim3(grid.columns, runs.rows, plan.split),
                          .threads = variant.threads,
                          .shared_bytes = std::max(size_rings(problem, variant), variant.gating_bytes) + 1024,
                          .cluster = dim3(grid.cluster_columns, grid.cluster_rows)};
  problem.hidden_ring.partner_bit = grid.cluster_columns - 1;
  problem.weight_ring.partner_bit = (grid.cluster_rows - 1) * grid.cluster_columns;
  // What has been read makes way for hidden states that the L2 still holds, unless other clusters are yet to read it.
  const bool read_together = (grid.columns == grid.cluster_columns && !plan.relays) || variant.passes > 1 ||
                             hidden.rows * hidden.row_bytes() <= 16 << 20;
  problem.hidden_ring.evicts_first = problem.weight_ring.evicts_first = read_together;
  return launch(kernel, geometry, options, problem);
}

}  // namespace

cudaError_t wgmma_logits(const RouterView& router, const View& weight, const RouteBuffers& buffers,
                         const PartSums& parts, const Plan& plan, const LaunchOptions& options) {
  const RouterSpec& spec = router.spec;
  const LogitsOutput output(router, buffers.logits);
  const PlanCase which = plan_case(spec, buffers.hidden.rows, false);
  const PlanGrid grid = grid_of(plan, which);
  const PlanRuns runs = runs_of(plan, which, plan_device());
  WgmmaProblem problem{.tokens = static_cast<int>(buffers.hidden.rows),
                       .experts = spec.experts,
                       .slices = canonical::slices(spec.hidden),
                       .slices_per_part = canonical::slices_per_part(spec.hidden),
                       .terms = static_cast<int>(weight.rows / spec.experts),
                       .grid_parts = static_cast<int>(grid.rows / grid.cluster_rows) * canonical::parts,
                       .stream_parts = runs.parts / plan.split / (plan.relays ? 2 : 1),
                       .parts = parts,
                       .mailbox = reinterpret_cast<float*>(buffers.mailbox.data()),
                       .handed_sums = runs.hands_over() ? reinterpret_cast<float*>(buffers.scratch.data()) : nullptr,
                       .output = output,
                       .gate = GateProblem(router, output.dtype, buffers.tokens, buffers.ids, buffers.weights)};
  for (const Variant& variant : variants) {
    if (variant.weight_bytes == static_cast<int>(size_of(weight.dtype)) && variant.experts == plan.experts &&
        variant.tokens == plan.tokens && (variant.gating_bytes > 0) == plan.gates &&
        (variant.streams > 1) == plan.relays) {
      return launch_variant(variant, problem, buffers.hidden, weight, plan, grid, runs, options);
    }
  }
  return cudaErrorInvalidValue;
}

}  // namespace routerlab::kernels
