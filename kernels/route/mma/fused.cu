// Hidden states to ids and weights in one launch. Most blocks compute one part of a tile of logits and post it to a
// mailbox in global memory. The others, one for each token, wait on the mailbox and gate that token. That costs a trip
// through the L2, where a second kernel would cost the end of this one and the start of the next.
//
// A waiting block comes after all the blocks that it waits for, in the order in which a GPU starts blocks, and those
// wait for nothing. So the launch ends however few of its blocks fit on the GPU at once.
#include <array>

#include "kernels/route/mma/fused_blocks.cuh"
#include "kernels/route/planned_kernels.h"

namespace routerlab::kernels {
namespace {

template <class Tile, class Shapes, int MinBlocks>
__global__ void __launch_bounds__(32 * max_part_warps, MinBlocks)
    fused_kernel(const __grid_constant__ FusedProblem problem) {
  __shared__ union {
    typename Tile::SliceSums slice_sums;
    RowGate<WidestGateShape> row;
  } shared;
  if (computes_part<Tile>(problem)) return multiply_part<Tile>(problem, shared.slice_sums);

  ptx::launch_dependents();
  const int token = awaited_token<Tile>(problem);
  if (token >= problem.operands.tokens) return;
  if (problem.gate.ids == nullptr) return add_up_logits<true>(problem.mailbox, token, problem.operands.experts);
  Shapes::visit_first(problem.gate, [&]<class Shape>(Shape) {
    gate_by_team<Shape, MailboxReader>(problem.gate, problem.mailbox, token,
                                       reinterpret_cast<RowGate<Shape>&>(shared.row));
  });
}

struct Variant {
  int weight_bytes, experts, tokens, quads;
  void (*kernel)(FusedProblem);
};

template <class WeightRow, int ExpertFragments, int TokenFragments, int MinBlocks, bool Quick = true>
constexpr Variant variant() {
  using Tile = PartTile<WeightRow, ExpertFragments, TokenFragments, Quick>;
  using Shapes = std::conditional_t<Quick, FewGateShapes, GateShapes<WidestGateShape>>;
  return {sizeof(typename WeightRow::Element), Tile::experts, Tile::tokens, Tile::quads,
          fused_kernel<Tile, Shapes, MinBlocks>};
}

// The limits on registers let waiting blocks, and the kernel ahead, share a multiprocessor with these.
constexpr std::array variants = {variant<SliceRow, 1, 1, 3>(),     variant<SliceRow, 1, 2, 2>(),
                                 variant<SliceRow, 1, 4, 2>(),     variant<SliceRow, 2, 1, 2>(),
                                 variant<SliceRow, 2, 2, 2>(),     variant<WideSliceRow, 1, 1, 2>(),
                                 variant<WideSliceRow, 1, 2, 2>(), variant<WideSliceRow, 1, 4, 1>()};
constexpr std::array slow_variants = {variant<SliceRow, 1, 1, 1, false>(), variant<WideSliceRow, 1, 1, 1, false>()};

const Variant* find_variant(const Plan& plan, int weight_bytes) {
  for (const Variant& variant : variants) {
    if (variant.weight_bytes == weight_bytes && variant.experts == plan.experts && variant.tokens == plan.tokens) {
      return &variant;
    }
  }
  return nullptr;
}

}  // namespace

cudaError_t fused_route(const RouterView& router, const RouteBuffers& buffers, const Plan& plan,
                        const LaunchOptions& options) {
  const int weight_bytes = size_of(router.spec.weight_dtype);
  const FusedProblem problem(router, buffers);
  int team_threads = WidestGateShape::threads;
  const bool quick = rows_aligned(router, buffers.hidden) && router.spec.hidden <= max_quick_hidden &&
                     FewGateShapes::visit_first(problem.gate, [&](auto shape) { team_threads = shape.threads; });
  const Variant* variant = quick ? find_variant(plan, weight_bytes) : &slow_variants[weight_bytes / 4];
  if (variant == nullptr) return cudaErrorInvalidValue;
  const Geometry geometry{.grid = problem.grid(variant->experts, variant->tokens),
                          .threads = std::max(part_threads(problem.operands, variant->quads), team_threads)};
  return launch(variant->kernel, geometry, options, problem);
}

}  // namespace routerlab::kernels
