// Half a warp holds the 16 running sums of a few logits. It reads single elements, so no layout is refused.
#include "kernels/common/elements.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/common/ptx.cuh"
#include "kernels/route/cores/core_logits.h"
#include "kernels/route/order/core_order.h"

namespace routerlab::kernels {
namespace {

using canonical::core_lanes;

constexpr int tile_tokens = 4;
constexpr int tile_experts = 2;
constexpr int block_threads = 64;
constexpr int block_experts = block_threads / core_lanes * tile_experts;
constexpr int steps_in_flight = 4;

struct CoreProblem {
  View hidden, weight, bias, logits;
};

// A lane's next few columns of some neighbouring rows. Rows past the last repeat it, and columns past the last are 0.
template <int Rows>
class LaneColumns {
 public:
  __device__ __forceinline__ LaneColumns(const View& view, int first_row) : view_(view) {
#pragma unroll
    for (int i = 0; i < Rows; ++i) rows_[i] = view.row(min(first_row + i, static_cast<int>(view.rows) - 1));
  }

  // One branch for all the loads, so that they are in flight together.
  __device__ __forceinline__ void fetch(int column) {
    if (view_.dtype == DType::fp32) {
      fetch_as<uint32_t>(column);
    } else {
      fetch_as<uint16_t>(column);
    }
  }

  __device__ __forceinline__ float at(int row, int step) const { return widen_element(bits_[row][step], view_.dtype); }

 private:
  template <class Element>
  __device__ __forceinline__ void fetch_as(int first_column) {
#pragma unroll
    for (int step = 0; step < steps_in_flight; ++step) {
      const int column = first_column + step * core_lanes;
#pragma unroll
      for (int i = 0; i < Rows; ++i) {
        bits_[i][step] = column < static_cast<int>(view_.columns) ? static_cast<const Element*>(rows_[i])[column] : 0;
      }
    }
  }

  const View& view_;
  const void* rows_[Rows];
  uint32_t bits_[Rows][steps_in_flight];
};

__global__ void __launch_bounds__(block_threads) core_logits_kernel(const __grid_constant__ CoreProblem problem) {
  const int lane = threadIdx.x % core_lanes;
  const int first_token = blockIdx.x * tile_tokens;
  const int first_expert = blockIdx.y * block_experts + threadIdx.x / core_lanes * tile_experts;
  LaneColumns<tile_tokens> x(problem.hidden, first_token);
  LaneColumns<tile_experts> w(problem.weight, first_expert);
  ptx::wait_then_launch_dependents();

  float sums[tile_tokens * tile_experts] = {};
  for (int first = 0; first < problem.weight.columns; first += steps_in_flight * core_lanes) {
    x.fetch(first + lane);
    w.fetch(first + lane);
#pragma unroll
    for (int step = 0; step < steps_in_flight; ++step) {
#pragma unroll
      for (int i = 0; i < tile_tokens * tile_experts; ++i) {
        sums[i] += __fmul_rn(x.at(i / tile_experts, step), w.at(i % tile_experts, step));
      }
    }
  }

  float own = 0;
#pragma unroll
  for (int i = 0; i < tile_tokens * tile_experts; ++i) {
#pragma unroll
    for (int width = core_lanes / 2; width > 0; width /= 2) sums[i] += __shfl_xor_sync(ptx::all_lanes, sums[i], width);
    if (lane == i) own = sums[i];
  }
  const int token = first_token + lane / tile_experts;
  const int expert = first_expert + lane % tile_experts;
  if (lane >= tile_tokens * tile_experts || token >= problem.hidden.rows || expert >= problem.weight.rows) return;
  const uint32_t bias = problem.bias ? fetch_element(problem.bias.data, problem.bias.dtype, expert) : 0;
  store_element(problem.logits.data, problem.logits.dtype, token * problem.logits.stride + expert,
                own + widen_element(bias, problem.bias.dtype));
}

}  // namespace

cudaError_t core_logits(const RouterView& router, const View& hidden, const View& logits,
                        const LaunchOptions& options) {
  const RouterSpec& spec = router.spec;
  if (device_traits().status != cudaSuccess) return device_traits().status;
  if (spec.hidden <= 0 || hidden.columns != spec.hidden || router.weight.columns != spec.hidden ||
      router.weight.rows != spec.experts || hidden.rows > max_batch_size || !is_float(hidden.dtype) ||
      !is_float(router.weight.dtype) || !is_float(logits.dtype)) {
    return cudaErrorInvalidValue;
  }
  if (hidden.rows == 0) return cudaSuccess;
  const Geometry geometry{.grid = dim3(ceil_div(hidden.rows, tile_tokens), ceil_div(spec.experts, block_experts)),
                          .threads = block_threads};
  return launch(core_logits_kernel, geometry, options, CoreProblem{hidden, router.weight, router.bias, logits});
}

}  // namespace routerlab::kernels
