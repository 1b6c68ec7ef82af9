// Splits fp32 weights into three matrices of bf16 terms, for wgmma, which reads its operands from shared memory.
#include "kernels/common/launch.cuh"
#include "kernels/route/mma/slice_rows.cuh"
#include "kernels/route/planned_kernels.h"

namespace routerlab::kernels {
namespace {

constexpr int threads = 128;
constexpr int thread_columns = 8;

__global__ void __launch_bounds__(threads) weight_terms_kernel(const View weight, const View terms, bool may_change) {
  const int column = (blockIdx.x * threads + threadIdx.x) * thread_columns;
  const bool live = column < weight.columns;
  const float* from = static_cast<const float*>(weight.data) + blockIdx.y * weight.stride + column;
  if (may_change) {
    ptx::prefetch_to_l2(from, live);
    ptx::wait_for_producer();
  }
  ptx::launch_dependents();
  const uint4 left = ptx::load_once(from, live);
  const uint4 right = ptx::load_once(from + 4, live);
  ptx::wait_for_producer();
  if (!live) return;
#pragma unroll
  for (int term = 0; term < canonical::weight_terms; ++term) {
    const auto pair = [term](uint32_t first, uint32_t second) { return WideSliceRow::term_pair(first, second, term); };
    uint16_t* to = static_cast<uint16_t*>(terms.data) + (term * weight.rows + blockIdx.y) * terms.stride + column;
    *reinterpret_cast<uint4*>(to) = {pair(left.x, left.y), pair(left.z, left.w), pair(right.x, right.y),
                                     pair(right.z, right.w)};
  }
}

}  // namespace

cudaError_t split_into_terms(const RouterView& router, const View& terms, const LaunchOptions& options) {
  const View& weight = router.weight;
  const dim3 grid(ceil_div(weight.columns, threads * thread_columns), weight.rows);
  return launch(weight_terms_kernel, {.grid = grid, .threads = threads}, options, weight, terms, router.may_change);
}

}  // namespace routerlab::kernels
