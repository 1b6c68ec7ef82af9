#include "kernels/align/align.h"
#include "kernels/align/align_kernels.cuh"

namespace routerlab::kernels {
namespace {

constexpr int few_warps = 8;
constexpr int many_warps = 32;
constexpr int max_spans = 64;
static_assert(one_launch_pairs == 32 * many_warps * pairs_per_thread && count_threads == 32 * many_warps);

template <int Warps, bool IsCounted>
cudaError_t launch_align(const AlignProblem& problem, int spans, const LaunchOptions& options) {
  const dim3 grid(ceil_div(problem.alignment.experts, Warps), spans);
  return launch(align_kernel<Warps, IsCounted>, {grid, 32 * Warps}, options, problem);
}

}  // namespace

size_t align_workspace_bytes(int experts) { return sizeof(int32_t) * max_spans * experts; }

cudaError_t align(const Alignment& alignment, const View& ids, const AlignTables& tables, void* workspace,
                  const LaunchOptions& options) {
  if (!can_align(alignment, ids, tables)) return cudaErrorInvalidValue;
  AlignProblem problem(alignment, ids, tables);
  const int pairs = problem.pairs;
  if (pairs <= 32 * few_warps * pairs_per_thread) return launch_align<few_warps, false>(problem, 1, options);
  if (pairs <= one_launch_pairs) return launch_align<many_warps, false>(problem, 1, options);
  if (workspace == nullptr) return cudaErrorInvalidValue;
  problem.span_counts = static_cast<int32_t*>(workspace);
  problem.span_pairs = static_cast<int>(ceil_div(pairs, one_launch_pairs * max_spans)) * one_launch_pairs;
  const auto spans = static_cast<int>(ceil_div(pairs, problem.span_pairs));
  const cudaError_t status = launch(align_count_kernel, {dim3(spans), count_threads}, options, problem);
  return status != cudaSuccess ? status : launch_align<many_warps, true>(problem, spans, options);
}

}  // namespace routerlab::kernels
