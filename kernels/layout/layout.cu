#include <algorithm>

#include "kernels/layout/layout.h"
#include "kernels/layout/layout_direct.cuh"
#include "kernels/layout/layout_tiled.cuh"

namespace routerlab::kernels {
namespace {

cudaError_t launch_direct(const LayoutProblem& problem, const LaunchOptions& options) {
  const int64_t blocks = problem.placed.ranks + ceil_div(problem.placed.experts + problem.pairs, direct_warps);
  return launch(layout_direct_kernel, {dim3(blocks), direct_threads, staged_bytes(problem.pairs)}, options, problem);
}

cudaError_t launch_tiled(const LayoutProblem& problem, void* workspace, const LaunchOptions& options) {
  if (workspace == nullptr) return cudaErrorInvalidValue;
  const int64_t block_pairs = ceil_div(ceil_div(problem.pairs, tile_pairs), max_layout_blocks) * tile_pairs;
  const int64_t blocks = ceil_div(problem.pairs, block_pairs);
  auto* counts = static_cast<int32_t*>(workspace);
  const LayoutSplit split{static_cast<int>(block_pairs), static_cast<int>(ceil_div(problem.tokens, blocks)), counts,
                          counts + blocks * problem.placed.experts};
  const Geometry geometry{.grid = dim3(blocks), .threads = tile_pairs};
  const cudaError_t status = launch(layout_count_kernel, geometry, options, problem, split);
  return status != cudaSuccess ? status : launch(layout_place_kernel, geometry, options, problem, split);
}

bool is_dense(const View& view, DType dtype) {
  return view.dtype == dtype && (view.rows <= 1 || view.stride == view.columns);
}

}  // namespace

size_t layout_workspace_bytes(const ExpertPlacement& placed) {
  return sizeof(int32_t) * max_layout_blocks * (placed.experts + placed.ranks);
}

cudaError_t layout(const ExpertPlacement& placed, int rank, const View& ids, const View& weights,
                   const LayoutTables& tables, void* workspace, const LaunchOptions& options, int direct_pairs) {
  const bool fits = placed.experts >= 1 && placed.experts <= max_experts && placed.ranks <= max_ranks && rank >= 0 &&
                    rank < placed.ranks && ids.rows >= 0 && ids.rows <= max_batch_size && ids.columns >= 1 &&
                    ids.columns <= max_top_k && weights.rows == ids.rows && weights.columns == ids.columns;
  if (!fits || !is_dense(ids, DType::int32) || !is_dense(weights, DType::fp32)) return cudaErrorInvalidValue;
  const LayoutProblem problem{.placed = placed,
                              .own = RankExperts(placed, rank),
                              .tokens = static_cast<int>(ids.rows),
                              .top_k = static_cast<int>(ids.columns),
                              .pairs = static_cast<int>(ids.rows * ids.columns),
                              .ids = ids.row<int32_t>(0),
                              .weights = weights.row<float>(0),
                              .tables = tables};
  return problem.pairs <= std::clamp(direct_pairs, 0, max_direct_pairs) ? launch_direct(problem, options)
                                                                        : launch_tiled(problem, workspace, options);
}

}  // namespace routerlab::kernels
