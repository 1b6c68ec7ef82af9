// The kernels around a tier: the producer ahead of it, a marker between calls, a cache sweep and a cast.
#include "kernels/cuda/elements.cuh"
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/ptx.cuh"
#include "runtime/worker/gpu/cuda_check.h"
#include "runtime/worker/gpu/helper_kernels.h"
#include "runtime/worker/gpu_timing.h"

namespace routerlab::gpu {
namespace {

constexpr int producer_threads = 512;

__device__ float energy(uint16_t piece) { return bf16_to_float(piece) * bf16_to_float(piece); }

__device__ float energy(uint4 piece) {
  const uint32_t words[] = {piece.x, piece.y, piece.z, piece.w};
  float sum = 0;
  for (const uint32_t word : words) {
    sum += energy(static_cast<uint16_t>(word)) + energy(static_cast<uint16_t>(word >> 16));
  }
  return sum;
}

// The steps of an RMS norm: read a row, reduce it over the block, write it. The sum only gates the write, so the
// tier sees the fixture's own values. As serving engines' norms do, it lets its successor start early.
template <class Piece>
__global__ void __launch_bounds__(producer_threads) routerlab_producer(View to, View from, int pieces) {
  __shared__ float warp_sums[producer_threads / 32];
  ptx::wait_for_producer();
  ptx::launch_dependents();
  const Piece* source = from.row<Piece>(blockIdx.x);
  Piece* target = to.row<Piece>(blockIdx.x);
  constexpr int held = 2;
  Piece kept[held] = {};
  float sum = 0;
#pragma unroll
  for (int i = 0; i < held; ++i) {
    const int at = threadIdx.x + i * producer_threads;
    if (at < pieces) kept[i] = source[at];
  }
#pragma unroll
  for (const Piece& piece : kept) sum += energy(piece);
  for (int step = 16; step > 0; step /= 2) sum += __shfl_xor_sync(ptx::all_lanes, sum, step);
  if (threadIdx.x % 32 == 0) warp_sums[threadIdx.x / 32] = sum;
  __syncthreads();
  for (const float warp_sum : warp_sums) sum += warp_sum;
  if (sum == -1.0F) return;  // never, but the compiler cannot know
#pragma unroll
  for (int i = 0; i < held; ++i) {
    const int at = threadIdx.x + i * producer_threads;
    if (at < pieces) target[at] = kept[i];
  }
  for (int at = threadIdx.x + held * producer_threads; at < pieces; at += producer_threads) target[at] = source[at];
}

__global__ void routerlab_marker() {}

__global__ void routerlab_sweep(const uint4* memory, size_t count) {
  float sum = 0;
  for (size_t at = blockIdx.x * blockDim.x + threadIdx.x; at < count; at += gridDim.x * blockDim.x) {
    sum += energy(memory[at]);
  }
  if (sum == -1.0F) __trap();  // never, but it keeps the loads
}

__global__ void routerlab_widen(View from, View to) {
  for (int column = blockIdx.y * blockDim.x + threadIdx.x; column < from.columns; column += gridDim.y * blockDim.x) {
    const uint32_t bits = kernels::fetch_element(from.row(blockIdx.x), from.dtype, column);
    to.row<float>(blockIdx.x)[column] = kernels::widen_element(bits, from.dtype);
  }
}

kernels::LaunchOptions on_stream(bool pdl = false) { return {static_cast<cudaStream_t>(stream()), pdl}; }

}  // namespace

void produce(const View& to, const View& from, bool pdl) {
  const bool wide = from.row_bytes() % sizeof(uint4) == 0 && from.rows_aligned_to(16) && to.rows_aligned_to(16);
  const int pieces = static_cast<int>(from.row_bytes() / (wide ? sizeof(uint4) : sizeof(uint16_t)));
  check(kernels::launch(wide ? routerlab_producer<uint4> : routerlab_producer<uint16_t>,
                        {.grid = dim3(from.rows), .threads = producer_threads}, on_stream(pdl), to, from, pieces),
        "launching the producer");
}

void mark() { check(kernels::launch(routerlab_marker, {}, on_stream()), "launching a marker"); }

void read_through(const void* memory, size_t bytes) {
  check(kernels::launch(routerlab_sweep, {.grid = dim3(kernels::device_traits().multiprocessors), .threads = 1024},
                        on_stream(), static_cast<const uint4*>(memory), bytes / sizeof(uint4)),
        "sweeping the cache");
}

void widen_rows(const View& from, const View& to) {
  const kernels::Geometry geometry{.grid = dim3(from.rows, kernels::ceil_div(from.columns, 1024)), .threads = 256};
  check(kernels::launch(routerlab_widen, geometry, on_stream(), from, to), "widening to fp32");
}

}  // namespace routerlab::gpu
