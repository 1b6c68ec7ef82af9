// A block gates a token while such blocks leave room on the GPU, since one warp would spend longer on the scores than
// on the choice. Beyond that a warp does.
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/team_gate.cuh"

namespace routerlab::kernels {
namespace {

template <int Step, int Count>
class LogitsReader {
 public:
  __device__ __forceinline__ LogitsReader(const View& logits, int token, int first, int experts)
      : row_(ptx::computed_now(logits.row(token))), type_(logits.dtype), first_(first), last_(experts - 1) {}

  __device__ __forceinline__ void read(float (&logits)[Count]) const {
    // One branch for all the loads, so that they are in flight together.
    if (type_ == DType::fp32) {
#pragma unroll
      for (int j = 0; j < Count; ++j) logits[j] = __ldcg(reinterpret_cast<const float*>(row_) + expert(j));
    } else {
#pragma unroll
      for (int j = 0; j < Count; ++j) {
        logits[j] = widen_element(__ldcg(reinterpret_cast<const uint16_t*>(row_) + expert(j)), type_);
      }
    }
  }

  __device__ __forceinline__ void close(const float (&)[Count]) const {}

 private:
  __device__ __forceinline__ uint32_t expert(int j) const { return min(first_ + j * Step, last_); }

  const std::byte* row_;
  DType type_;
  int first_, last_;
};

template <class Shape>
constexpr int max_warps = Shape::chunks <= 12 ? 32 : 16;

template <class Shape>
__global__ void __launch_bounds__(32 * max_warps<Shape>, 1)
    gate_warp_kernel(const __grid_constant__ View source, const __grid_constant__ GateProblem problem) {
  extern __shared__ uint4 gate_rows[];
  ptx::launch_dependents();
  const GateProblem gate = Shape::assumed(problem);
  const int warp = ptx::warp_index();
  const int lane = threadIdx.x % 32;
  auto& row = reinterpret_cast<RowGate<Shape>*>(gate_rows)[warp];
  float selection_biases[Shape::chunks];
#pragma unroll
  for (int j = 0; j < Shape::chunks; ++j) selection_biases[j] = row.selection_bias(gate, 32 * j + lane);

  ptx::wait_for_producer();
  const int tokens = source.rows;
#pragma unroll 1
  for (int token = warp * gridDim.x + blockIdx.x; token < tokens; token += blockDim.x / 32 * gridDim.x) {
    float logits[Shape::chunks];
    SlotWriter writer(gate, token);
    writer.read_token<Shape::kind>(gate, token);
    LogitsReader<32, Shape::chunks>(source, token, lane, gate.experts).read(logits);
    __syncwarp();
    row.template stage<32>(gate, lane, logits, selection_biases);
    __syncwarp();
    row.finish(gate, writer);
  }
}

template <class Shape>
cudaError_t launch_gate(const View& logits, const GateProblem& gate, const LaunchOptions& options) {
  const DeviceTraits& device = device_traits();
  if (logits.rows * Shape::threads <= 1024 * device.multiprocessors) {
    return launch(gate_block_kernel<Shape, LogitsReader, View>, {.grid = dim3(logits.rows), .threads = Shape::threads},
                  options, logits, gate);
  }
  // Under PDL, small blocks would pile up on whichever multiprocessors the kernel ahead leaves first, and those would
  // finish last. So there is one block for each, with too much shared memory for two to share one.
  constexpr int row_bytes = sizeof(RowGate<Shape>);
  const int own_tokens = ceil_div(logits.rows, device.multiprocessors);
  const int passes = ceil_div(own_tokens, std::min(+max_warps<Shape>, device.block_shared_bytes / row_bytes));
  const int warps = ceil_div(own_tokens, passes);
  const size_t shared_bytes = std::max(warps * row_bytes, device.block_shared_bytes / 2 + 1024);
  const cudaError_t status = allow_shared_bytes(gate_warp_kernel<Shape>, device.block_shared_bytes);
  if (status != cudaSuccess) return status;
  return launch(gate_warp_kernel<Shape>, {dim3(device.multiprocessors), 32 * warps, shared_bytes}, options, logits,
                gate);
}

template <int... Chunks>
using ShapesOfWidths =
    UsualGateShapes::Then<GateShape<GateKind::eight_groups, 8>, GateShape<GateKind::top_logits, Chunks>...,
                          GateShape<GateKind::scores, Chunks>..., GateShape<GateKind::general, 2>,
                          GateShape<GateKind::general, 5>, GateShape<GateKind::general, 12>, WidestGateShape>;
using Shapes = ShapesOfWidths<1, 3, 5, 8, 12, 16, 28>;

}  // namespace

cudaError_t gate(const RouterView& router, const View& logits, const TokenInputs& tokens, const View& ids,
                 const View& weights, const LaunchOptions& options) {
  if (device_traits().status != cudaSuccess) return device_traits().status;
  if (!gate_takes(router.spec, tokens, ids, weights)) return cudaErrorInvalidValue;
  if (logits.rows == 0) return cudaSuccess;
  const GateProblem problem(router, logits.dtype, tokens, ids, weights);
  cudaError_t status = cudaErrorInvalidValue;
  Shapes::visit_first(problem, [&]<class Shape>(Shape) { status = launch_gate<Shape>(logits, problem, options); });
  return status;
}

}  // namespace routerlab::kernels
