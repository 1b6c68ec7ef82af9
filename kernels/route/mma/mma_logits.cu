// Launches the variant of mma that a plan names.
#include <algorithm>
#include <array>

#include "kernels/common/launch.cuh"
#include "kernels/route/mma/mma_cluster.cuh"
#include "kernels/route/mma/mma_whole.cuh"
#include "kernels/route/planned_kernels.h"

namespace routerlab::kernels {
namespace {

using Kernel = void (*)(Operands, LogitsOutput);

struct WholeVariant {
  int experts, tokens, fold, max_warps;
  Kernel bf16, fp16;
};

template <int Fold, int ExpertFragments, int TokenFragments, bool Aligned = true>
constexpr WholeVariant whole() {
  using Tile = WholeTile<Fold, ExpertFragments, TokenFragments>;
  return {Tile::experts,
          Tile::tokens,
          Fold,
          Tile::max_warps,
          mma_logits_kernel<DType::bf16, Tile, Aligned>,
          mma_logits_kernel<DType::fp16, Tile, Aligned>};
}

constexpr std::array whole_variants = {whole<8, 1, 1>(), whole<4, 1, 1>(), whole<4, 1, 2>(), whole<1, 1, 1>()};
constexpr WholeVariant unaligned_variant = whole<4, 1, 2, false>();  // small enough for the largest H

struct ClusterVariant {
  int weight_bytes, experts, tokens, quads;
  Kernel kernel;
};

template <class WeightRow, int ExpertFragments, int TokenFragments, int MinBlocks>
constexpr ClusterVariant cluster() {
  using Tile = PartTile<WeightRow, ExpertFragments, TokenFragments>;
  return {sizeof(typename WeightRow::Element), Tile::experts, Tile::tokens, Tile::quads,
          mma_logits_cluster_kernel<Tile, MinBlocks>};
}

// With one block on each multiprocessor, an H100 holds only 15 clusters.
constexpr std::array cluster_variants = {cluster<SliceRow, 1, 1, 3>(),     cluster<SliceRow, 1, 2, 2>(),
                                         cluster<SliceRow, 1, 4, 2>(),     cluster<SliceRow, 2, 1, 2>(),
                                         cluster<SliceRow, 2, 2, 2>(),     cluster<WideSliceRow, 1, 1, 2>(),
                                         cluster<WideSliceRow, 1, 2, 2>(), cluster<WideSliceRow, 1, 4, 1>()};

cudaError_t launch_whole(const WholeVariant& variant, const Operands& operands, const LogitsOutput& output,
                         const LaunchOptions& options) {
  // The fewest warps that take the slices in the fewest passes, and at least enough to finish a small tile in one.
  const int64_t jobs = ceil_div(canonical::slices(operands.columns), variant.fold);
  const int logits = variant.experts * variant.tokens;
  const int warps = std::max<int>(ceil_div(jobs, ceil_div(jobs, variant.max_warps)), std::min(8, logits / 4));
  const Geometry geometry{
      .grid = dim3(ceil_div(operands.tokens, variant.tokens), ceil_div(operands.experts, variant.experts)),
      .threads = 32 * warps,
      .shared_bytes = logits * canonical::parts * part_floats(operands.slices_per_part) * sizeof(float)};
  return launch(operands.fp16 ? variant.fp16 : variant.bf16, geometry, options, operands, output);
}

}  // namespace

cudaError_t mma_logits(const RouterView& router, const View& hidden, const View& logits, const Plan& plan,
                       const LaunchOptions& options) {
  const Operands operands(router, hidden);
  const LogitsOutput output(router, logits);
  if (!rows_aligned(router, hidden)) return launch_whole(unaligned_variant, operands, output, options);
  const auto has_tile = [&](const auto& variant) {
    return variant.experts == plan.experts && variant.tokens == plan.tokens;
  };
  for (const WholeVariant& variant : whole_variants) {
    if (plan.split == 1 && has_tile(variant)) return launch_whole(variant, operands, output, options);
  }
  for (const ClusterVariant& variant : cluster_variants) {
    if (!has_tile(variant) || variant.weight_bytes != size_of(router.spec.weight_dtype)) continue;
    const Geometry geometry{.grid = dim3(canonical::parts, ceil_div(operands.experts, variant.experts),
                                         ceil_div(operands.tokens, variant.tokens)),
                            .threads = part_threads(operands, variant.quads),
                            .cluster = dim3(canonical::parts)};
    return launch(variant.kernel, geometry, options, operands, output);
  }
  return cudaErrorInvalidValue;
}

}  // namespace routerlab::kernels
