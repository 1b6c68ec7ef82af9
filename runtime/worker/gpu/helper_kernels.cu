// The kernels around a tier: the producer ahead of it, a marker between calls, probes of the card, and a cast.
#include "kernels/common/elements.cuh"
#include "kernels/common/launch.cuh"
#include "kernels/common/ptx.cuh"
#include "runtime/worker/gpu/cuda_check.h"
#include "runtime/worker/gpu/helper_kernels.h"
#include "runtime/worker/timing/gpu_timing.h"

namespace routerlab::gpu {
namespace {

constexpr int producer_threads = 512;
constexpr int streaming_threads = 256;
constexpr int pieces_per_thread = 4;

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

__global__ void routerlab_empty() {
  ptx::wait_for_producer();
  ptx::launch_dependents();
}

// Several loads are in flight for each thread, or latency would bound the rate.
__global__ void __launch_bounds__(streaming_threads) routerlab_sweep(const uint4* memory, size_t count) {
  const size_t first = size_t{blockIdx.x} * streaming_threads * pieces_per_thread + threadIdx.x;
  uint4 pieces[pieces_per_thread] = {};
#pragma unroll
  for (int i = 0; i < pieces_per_thread; ++i) {
    if (first + i * streaming_threads < count) pieces[i] = memory[first + i * streaming_threads];
  }
  float sum = 0;
#pragma unroll
  for (const uint4& piece : pieces) sum += energy(piece);
  if (sum == -1.0F) __trap();  // never, but it keeps the loads
}

__global__ void routerlab_noise(uint32_t* memory, size_t count) {
  const size_t at = size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  const uint64_t scrambled = at * 0x9E3779B97F4A7C15ULL;
  const auto bits = static_cast<uint32_t>((scrambled ^ scrambled >> 29) * 0xBF58476D1CE4E5B9ULL >> 32);
  if (at < count) memory[at] = (bits & 0x80FF80FFU) | 0x3F003F00U;  // two values, each from 0.5 to 2 in size
}

__device__ int64_t global_nanoseconds() {
  int64_t now = 0;
  asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
  return now;
}

// The timer may tick as seldom as once a microsecond, so the count starts and ends on a tick. One loop reads both
// clocks throughout: code outside it would come late from an emptied cache, and its wait would count as cycles.
__global__ void routerlab_spin(int64_t nanoseconds, SpinReport* report) {
  SpinReport seen{};
  int64_t start = 0, first_cycle = 0, last = 0;
  int ticks = 0;
#pragma unroll 1
  while (seen.nanoseconds < nanoseconds) {
    const int64_t now = global_nanoseconds();
    const int64_t cycle = clock64();
    if (ticks < 3 && now != last) {
      ++ticks;
      start = last = now;
      first_cycle = cycle;
    }
    seen = {cycle - first_cycle, now - start, max(seen.longest_pause_ns, now - last)};
    last = now;
  }
  *report = seen;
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

void launch_empty(bool pdl) { check(kernels::launch(routerlab_empty, {}, on_stream(pdl)), "launching a kernel"); }

void read_through(const void* memory, size_t bytes) {
  const size_t count = bytes / sizeof(uint4);
  const dim3 grid(kernels::ceil_div(count, streaming_threads * pieces_per_thread));
  check(kernels::launch(routerlab_sweep, {.grid = grid, .threads = streaming_threads}, on_stream(),
                        static_cast<const uint4*>(memory), count),
        "sweeping the cache");
}

void fill_with_noise(void* memory, size_t bytes) {
  const size_t count = bytes / sizeof(uint32_t);
  const dim3 grid(kernels::ceil_div(count, streaming_threads));
  check(kernels::launch(routerlab_noise, {.grid = grid, .threads = streaming_threads}, on_stream(),
                        static_cast<uint32_t*>(memory), count),
        "filling a buffer");
}

void spin(int64_t nanoseconds, SpinReport* report) {
  check(kernels::launch(routerlab_spin, {.threads = 1}, on_stream(), nanoseconds, report), "reading the clock");
}

void widen_rows(const View& from, const View& to) {
  const kernels::Geometry geometry{.grid = dim3(from.rows, kernels::ceil_div(from.columns, 1024)), .threads = 256};
  check(kernels::launch(routerlab_widen, geometry, on_stream(), from, to), "widening to fp32");
}

}  // namespace routerlab::gpu
