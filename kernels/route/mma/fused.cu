// Hidden states to ids and weights in one launch. Most blocks compute one part of a tile of logits and post it to a
// mailbox in global memory. The others, one for each token, wait on the mailbox and gate that token. That costs a trip
// through the L2, where a second kernel would cost the end of this one and the start of the next.
//
// A waiting block comes after all the blocks that it waits for, in the order in which a GPU starts blocks, and those
// wait for nothing. So the launch ends however few of its blocks fit on the GPU at once.
#include <array>

#include "kernels/common/launch.cuh"
#include "kernels/route/mma/part_tile.cuh"
#include "kernels/route/parts_reader.cuh"
#include "kernels/route/planned_kernels.h"

namespace routerlab::kernels {
namespace {

struct FusedProblem {
  Operands operands;
  PartsToLogits mailbox;
  GateProblem gate;
};

template <class Tile>
__device__ __forceinline__ void post_part(const FusedProblem& problem, typename Tile::SliceSums& slice_sums) {
  const Operands& operands = problem.operands;
  const int first_expert = blockIdx.y * Tile::experts;
  const int first_token = blockIdx.z * Tile::tokens;
  Tile tile(operands, blockIdx.x, first_expert, first_token, slice_sums);

  const int expert = first_expert + Tile::expert_of(threadIdx.x);
  const int token = first_token + Tile::token_of(threadIdx.x);
  const PartSums& parts = problem.mailbox.parts;
  float* const words = ptx::computed_now(parts.at(token, blockIdx.x, expert));
  float* const next_words = ptx::computed_now(words + parts.token_floats());
  const int live_tokens =
      ptx::computed_now(threadIdx.x < Tile::quads && expert < operands.experts ? operands.tokens - token : 0);
  const uint32_t second_exists = ptx::computed_now(expert + 1 < operands.experts ? ~0 : 0);

  // The next kernel is let in only when these blocks end: starting it costs time that they need, and the gate has time.
  const float4 sums = tile.sum([] {});
  if (live_tokens > 0) ptx::store_relaxed(words, mailed(sums.x), mailed(sums.z) & second_exists);
  if (live_tokens > 1) ptx::store_relaxed(next_words, mailed(sums.y), mailed(sums.w) & second_exists);
}

// The grid is (parts, expert tiles and then a row for every 8 tokens of a tile, token tiles).
template <class Tile, class Shapes, int MinBlocks>
__global__ void __launch_bounds__(32 * max_part_warps, MinBlocks)
    fused_kernel(const __grid_constant__ FusedProblem problem) {
  __shared__ union {
    typename Tile::SliceSums slice_sums;
    RowGate<WidestGateShape> row;
  } shared;
  const uint32_t experts = problem.operands.experts;
  if (__builtin_expect(blockIdx.y * Tile::experts < experts, 1)) return post_part<Tile>(problem, shared.slice_sums);

  ptx::launch_dependents();
  const int waiting_row = blockIdx.y - (experts + Tile::experts - 1) / Tile::experts;
  const int token = blockIdx.z * Tile::tokens + waiting_row * canonical::parts + blockIdx.x;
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
  const LogitsOutput output(router, buffers.logits);
  const GateProblem gate(router, output.dtype, buffers.tokens, buffers.ids, buffers.weights);
  int team_threads = WidestGateShape::threads;
  const bool quick = rows_aligned(router, buffers.hidden) && router.spec.hidden <= max_quick_hidden &&
                     FewGateShapes::visit_first(gate, [&](auto shape) { team_threads = shape.threads; });
  const Variant* variant = quick ? find_variant(plan, weight_bytes) : &slow_variants[weight_bytes / 4];
  if (variant == nullptr) return cudaErrorInvalidValue;
  const FusedProblem problem{.operands = Operands(router, buffers.hidden),
                             .mailbox = {PartSums(buffers.mailbox.data(), router.spec.experts), output},
                             .gate = gate};
  const int tokens = problem.operands.tokens;
  const int waiting_rows = ceil_div(std::min(tokens, variant->tokens), canonical::parts);
  const Geometry geometry{.grid = dim3(canonical::parts, ceil_div(router.spec.experts, variant->experts) + waiting_rows,
                                       ceil_div(tokens, variant->tokens)),
                          .threads = std::max(part_threads(problem.operands, variant->quads), team_threads)};
  return launch(variant->kernel, geometry, options, problem);
}

}  // namespace routerlab::kernels
