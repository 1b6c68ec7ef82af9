// Picks a tiling for mma_logits_kernel and launches it.
#include <algorithm>
#include <array>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/mma_logits.cuh"
#include "kernels/cuda/mma_logits.h"

namespace routerlab::kernels {
namespace {

using Kernel = void (*)(MmaProblem);

struct Variant {
  int experts, tokens, fold, max_warps;
  Kernel kernels[2][2];  // [fp16][split]

  int logits() const { return experts * tokens; }
};

template <class Tile, bool Aligned = true>
Variant variant() {
  Variant result{Tile::experts, Tile::tokens, Tile::fold, Tile::max_warps, {}};
  result.kernels[0][0] = mma_logits_kernel<DType::bf16, Tile, false, Aligned>;
  result.kernels[1][0] = mma_logits_kernel<DType::fp16, Tile, false, Aligned>;
  if constexpr (Aligned && Tile::logits >= canonical::parts) {
    result.kernels[0][1] = mma_logits_kernel<DType::bf16, Tile, true, Aligned>;
    result.kernels[1][1] = mma_logits_kernel<DType::fp16, Tile, true, Aligned>;
  }
  return result;
}

const std::array variants = {
    variant<MmaTile<8, 1, 1>>(), variant<MmaTile<8, 1, 2>>(), variant<MmaTile<4, 1, 1>>(), variant<MmaTile<4, 1, 2>>(),
    variant<MmaTile<2, 1, 1>>(), variant<MmaTile<2, 1, 2>>(), variant<MmaTile<1, 1, 1>>(), variant<MmaTile<1, 1, 2>>(),
    variant<MmaTile<1, 1, 4>>(), variant<MmaTile<1, 2, 2>>(), variant<MmaTile<1, 2, 4>>(),
};
// Small enough for the largest H.
const Variant unaligned_variant = variant<MmaTile<4, 1, 2>, false>();

int block_slices(const RouterSpec& spec, int split) {
  return canonical::parts / split * canonical::slices_per_part(spec.hidden);
}

size_t shared_bytes(const RouterSpec& spec, const Variant& variant, int split) {
  const int arriving_parts = split > 1 ? canonical::parts / split : 0;
  return 2 * sizeof(uint64_t) + (block_slices(spec, split) + arriving_parts) * variant.logits() * sizeof(float);
}

bool fits(const RouterSpec& spec, const Variant& variant, int split) {
  constexpr size_t shared_limit = 48 * 1024;  // what every GPU gives without being asked
  const bool can_split = variant.kernels[0][1] != nullptr && device_traits().has_clusters();
  return (split == 1 || (can_split && (split == 2 || split == 4 || split == 8))) &&
         shared_bytes(spec, variant, split) <= shared_limit;
}

template <class Visit>
void for_each_tiling(const RouterSpec& spec, Visit visit) {
  for (const Variant& variant : variants) {
    for (int split = 1; split <= canonical::parts; split *= 2) {
      if (fits(spec, variant, split)) visit(variant, split);
    }
  }
}

// The fewest warps that take the slices in the fewest passes.
int warps(const RouterSpec& spec, const Variant& variant, int split) {
  const int64_t jobs = ceil_div(block_slices(spec, split), variant.fold);
  return static_cast<int>(ceil_div(jobs, ceil_div(jobs, variant.max_warps)));
}

// A rough time in microseconds: the bytes that the busiest multiprocessor pulls, and the hop across a cluster.
double estimated_time(const RouterSpec& spec, int64_t tokens, const Variant& variant, int split) {
  const int64_t blocks = ceil_div(spec.experts, variant.experts) * ceil_div(tokens, variant.tokens) * split;
  const int64_t waves = ceil_div(blocks, device_traits().multiprocessors);
  const double row_kilobytes = 2e-3 * block_slices(spec, split) * canonical::slice_columns;
  const double rows = variant.experts + 1.5 * std::min<int64_t>(variant.tokens, tokens);
  return waves * (0.1 + rows * row_kilobytes / 100) + (split > 1 ? 0.35 : 0.0);
}

}  // namespace

bool mma_takes(const RouterSpec& spec) {
  return spec.hidden > 0 && spec.input_dtype == spec.weight_dtype && size_of(spec.input_dtype) == 2;
}

std::vector<MmaTiling> mma_tilings(const RouterSpec& spec) {
  std::vector<MmaTiling> tilings;
  for_each_tiling(spec, [&](const Variant& v, int split) { tilings.push_back({v.experts, v.tokens, split}); });
  return tilings;
}

MmaTiling choose_mma_tiling(const RouterSpec& spec, int64_t tokens) {
  MmaTiling best;
  double best_time = INFINITY;
  if (device_traits().status != cudaSuccess) return best;
  for_each_tiling(spec, [&](const Variant& variant, int split) {
    const double time = estimated_time(spec, tokens, variant, split);
    if (time < best_time) {
      best_time = time;
      best = {variant.experts, variant.tokens, split};
    }
  });
  return best;
}

cudaError_t mma_logits(const RouterView& router, const View& hidden, const View& logits, const MmaTiling& tiling,
                       const LaunchOptions& options) {
  const RouterSpec& spec = router.spec;
  if (device_traits().status != cudaSuccess) return device_traits().status;
  const auto asked = std::find_if(variants.begin(), variants.end(), [&](const Variant& variant) {
    return variant.experts == tiling.experts && variant.tokens == tiling.tokens;
  });
  if (!mma_takes(spec) || hidden.dtype != spec.input_dtype || hidden.rows > max_batch_size || asked == variants.end() ||
      !fits(spec, *asked, tiling.split)) {
    return cudaErrorInvalidValue;
  }
  if (hidden.rows == 0) return cudaSuccess;

  const bool aligned = spec.hidden % 8 == 0 && hidden.rows_aligned_to(16) && router.weight.rows_aligned_to(16);
  const Variant& variant = aligned ? *asked : unaligned_variant;
  const int split = aligned ? tiling.split : 1;
  const MmaProblem problem{.hidden = hidden.row<uint16_t>(0),
                           .weight = router.weight.row<uint16_t>(0),
                           .bias = router.bias.data,
                           .logits = logits.data,
                           .hidden_stride = hidden.stride,
                           .weight_stride = router.weight.stride,
                           .logits_stride = logits.stride,
                           .bias_dtype = router.bias.dtype,
                           .logits_dtype = logits.dtype,
                           .tokens = static_cast<int>(hidden.rows),
                           .experts = spec.experts,
                           .columns = spec.hidden,
                           .slices_per_part = canonical::slices_per_part(spec.hidden),
                           .block_parts = canonical::parts / split};
  const Geometry geometry{
      .grid = dim3(ceil_div(hidden.rows, variant.tokens) * split, ceil_div(spec.experts, variant.experts)),
      .threads = 32 * warps(spec, variant, split),
      .shared_bytes = shared_bytes(spec, variant, split),
      .cluster = dim3(split)};
  return launch(variant.kernels[spec.input_dtype == DType::fp16][split > 1], geometry, options, problem);
}

}  // namespace routerlab::kernels
