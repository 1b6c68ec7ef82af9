// A block gates a token while such blocks leave room on the GPU, since one warp would spend longer on the scores than
// on the choice. Beyond that a warp does.
#include "kernels/common/elements.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/route/gate/screened_gate.cuh"
#include "kernels/route/gate/team_gate.cuh"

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

  __device__ __forceinline__ void skip(int64_t bytes) { row_ += bytes; }
  __device__ __forceinline__ void close(const float (&)[Count]) const {}

 private:
  __device__ __forceinline__ uint32_t expert(int j) const { return min(first_ + j * Step, last_); }

  const std::byte* row_;
  DType type_;
  int first_, last_;
};

// Scores every expert exactly.
template <class Shape>
class PlainGate {
 public:
  using Memory = RowGate<Shape>;

  __device__ __forceinline__ explicit PlainGate(const GateProblem& gate) {
#pragma unroll
    for (int j = 0; j < Shape::chunks; ++j) biases_[j] = Memory::selection_bias(gate, 32 * j + threadIdx.x % 32);
  }

  __device__ __forceinline__ bool route(const GateProblem& gate, const float (&logits)[Shape::chunks],
                                        const SlotWriter& writer, Memory& row) const {
    row.template stage<32>(gate, threadIdx.x % 32, logits, biases_);
    __syncwarp();
    row.finish(gate, writer);
    return true;
  }

 private:
  float biases_[Shape::chunks];
};

template <class Shape>
using FirstGate = std::conditional_t<can_screen<Shape>, ScreenedGate<Shape>, PlainGate<Shape>>;

template <class Shape>
union WarpMemory {
  typename FirstGate<Shape>::Memory first;
  RowGate<Shape> plain;
};

// By the whole block, which reads the selection bias once. If each warp read it past the L1, they would queue for its
// lines.
template <class Shape>
__device__ __forceinline__ FirstGate<Shape> first_gate(GateProblem gate, float* room) {
  const bool has_bias = Shape::kind != GateKind::top_logits && gate.selection_bias != nullptr;
  if (has_bias) {
    for (int expert = threadIdx.x; expert < gate.experts; expert += blockDim.x)
      room[expert] = __ldcg(gate.selection_bias + expert);
    __syncthreads();
    gate.selection_bias = room;
  }
  const FirstGate<Shape> first(gate);
  if (has_bias) __syncthreads();
  return first;
}

// By a warp that has read it. Lines that it shares with other rows stay.
__device__ __forceinline__ void discard_row(const View& logits, int token) {
  constexpr uintptr_t line_bytes = 128;
  const auto start = reinterpret_cast<uintptr_t>(static_cast<const float*>(logits.data) + token * logits.stride);
  const uintptr_t line = ((start + line_bytes - 1) & -line_bytes) + threadIdx.x % 32 * line_bytes;
  __syncwarp();
  if (line + line_bytes <= start + logits.columns * sizeof(float)) ptx::discard_line(reinterpret_cast<void*>(line));
}

template <class Shape>
constexpr int max_warps = Shape::chunks <= 12 ? 32 : 16;

template <class Shape>
__global__ void __launch_bounds__(32 * max_warps<Shape>, 1)
    gate_warp_kernel(const __grid_constant__ View source, const __grid_constant__ GateProblem problem) {
  extern __shared__ uint4 gate_rows[];
  if (problem.router_may_change) ptx::wait_for_producer();
  ptx::launch_dependents();
  const GateProblem gate = Shape::assumed(problem);
  const int warp = ptx::warp_index();
  const int lane = threadIdx.x % 32;
  auto& memory = reinterpret_cast<WarpMemory<Shape>*>(gate_rows)[warp];
  const FirstGate<Shape> first = first_gate<Shape>(gate, reinterpret_cast<float*>(gate_rows));
  const int tokens = source.rows;
  const int step = blockDim.x / 32 * gridDim.x;
  int token = warp * gridDim.x + blockIdx.x;
  if (token >= tokens) return;
  LogitsReader<32, Shape::chunks> reader(source, token, lane, gate.experts);
  const int64_t step_bytes = step * source.stride * (source.dtype == DType::fp32 ? 4 : 2);
  SlotWriter writer(gate, token);

  ptx::keep_order(problem.experts);
  ptx::wait_for_producer();
  // Wide rows leave too few warps to hide their loads, but registers to spare.
  constexpr bool reads_ahead = max_warps<Shape> < 32;
  float next[Shape::chunks];
  if constexpr (reads_ahead) reader.read(next);
#pragma unroll 1
  while (true) {
    float logits[Shape::chunks];
    writer.read_token<Shape::kind>(gate, token);
    if constexpr (reads_ahead) {
#pragma unroll
      for (int j = 0; j < Shape::chunks; ++j) logits[j] = next[j];
      reader.skip(step_bytes);
      if (token + step < tokens) reader.read(next);
    } else {
      reader.read(logits);
      reader.skip(step_bytes);
    }
    if (__builtin_expect(!first.route(gate, logits, writer, memory.first), 0)) {
      __syncwarp();
      PlainGate<Shape>(gate).route(gate, logits, writer, memory.plain);
    }
    if (gate.discards_logits) discard_row(source, token);
    token += step;
    if (token >= tokens) return;
    writer.skip(gate, step);
    __syncwarp();
  }
}

template <class Shape>
cudaError_t launch_gate(const View& logits, const GateProblem& gate, const LaunchOptions& options) {
  const DeviceTraits& device = device_traits();
  if (logits.rows * Shape::threads <= 512 * device.multiprocessors) {
    return launch(gate_block_kernel<Shape, LogitsReader, View>, {.grid = dim3(logits.rows), .threads = Shape::threads},
                  options, logits, gate);
  }
  // Under PDL, small blocks would pile up on whichever multiprocessors the kernel ahead leaves first, and those would
  // finish last. So there is one block for each, with too much shared memory for two to share one.
  constexpr int row_bytes = sizeof(WarpMemory<Shape>);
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
                 const View& weights, const LaunchOptions& options, bool discards_logits) {
  if (device_traits().status != cudaSuccess) return device_traits().status;
  if (!gate_takes(router.spec, tokens, ids, weights)) return cudaErrorInvalidValue;
  if (logits.rows == 0) return cudaSuccess;
  if (needs_full_gate(router.spec)) return launch_full_gate(router, logits, tokens, ids, weights, options);
  GateProblem problem(router, logits.dtype, tokens, ids, weights);
  problem.discards_logits = discards_logits && logits.rows * logits.row_bytes() >= 2 << 20;  // fewer gain nothing
  cudaError_t status = cudaErrorInvalidValue;
  Shapes::visit_first(problem, [&]<class Shape>(Shape) { status = launch_gate<Shape>(logits, problem, options); });
  return status;
}

}  // namespace routerlab::kernels
