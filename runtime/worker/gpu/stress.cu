#include <algorithm>

#include "kernels/common/launch.cuh"
#include "kernels/common/ptx.cuh"
#include "runtime/worker/gpu.h"
#include "runtime/worker/gpu/cuda_check.h"
#include "runtime/worker/stress.h"

namespace routerlab::gpu {
namespace {

// Few enough that the tier finds room beside them.
constexpr int held_blocks = 32;
constexpr int threads = 256;
constexpr uint64_t patience_cycles = 8'000'000;  // about 5 ms
constexpr uint64_t lag_cycles = 200'000;         // from the release to the end, about 0.1 ms
constexpr int sink_pieces = 1 << 18;

// Keeps a kernel running until the host has queued the tier.
struct Hold {
  const volatile uint32_t* released;
  uint32_t ticket;

  // Calls `meanwhile` in every thread of the block, over and over.
  template <class Work>
  __device__ void wait(Work meanwhile) const {
    for (const int64_t start = clock64();; meanwhile()) {
      if (__syncthreads_or(threadIdx.x == 0 && (*released >= ticket || ptx::cycles_since(start) > patience_cycles)))
        break;
    }
    for (const int64_t start = clock64(); ptx::cycles_since(start) < lag_cycles;) meanwhile();
  }
};

// Every type is a whole number of these, and a shifted row is aligned to no more.
__device__ void copy_rows(const View& to, const View& from) {
  const int64_t pieces = from.columns * size_of(from.dtype) / 2;
  for (int64_t row = blockIdx.x; row < from.rows; row += gridDim.x) {
    for (int64_t i = threadIdx.x; i < pieces; i += blockDim.x)
      to.row<uint16_t>(row)[i] = from.row<volatile uint16_t>(row)[i];
  }
}

__global__ void routerlab_late_producer(View to, View from, Hold hold) {
  ptx::launch_dependents();
  hold.wait([] { __nanosleep(500); });
  copy_rows(to, from);
}

__global__ void routerlab_host_writer(uint4* sink, Hold hold) {
  uint32_t at = blockIdx.x * blockDim.x + threadIdx.x;
  hold.wait([&] {
    for (int i = 0; i < 4; ++i, at += held_blocks * threads) sink[at % sink_pieces] = make_uint4(at, at, at, at);
    asm volatile("" ::: "memory");
  });
}

__global__ void routerlab_hold(Hold hold) {
  hold.wait([] {});
}

struct Copies {
  View to[3], from[3];
};

__global__ void routerlab_consumer(Copies copies) {
  ptx::wait_for_producer();
  for (int i = 0; i < 3; ++i) {
    if (copies.from[i]) copy_rows(copies.to[i], copies.from[i]);
  }
}

__global__ void routerlab_scrub(int words) {
  extern __shared__ uint32_t everything[];
  for (int i = static_cast<int>(threadIdx.x); i < words; i += static_cast<int>(blockDim.x))
    const_cast<volatile uint32_t*>(everything)[i] = ~0U;
}

kernels::LaunchOptions on_stream(bool pdl = false) { return {static_cast<cudaStream_t>(stream()), pdl}; }

// These last as long as the stream does.
volatile uint32_t& released_tickets() {
  static uint32_t* const count = new (allocate_mapped(sizeof(uint32_t))) uint32_t(0);
  return *count;
}

Hold next_hold() { return {&released_tickets(), released_tickets() + 1}; }

}  // namespace

void* allocate_mapped(size_t bytes) {
  void* memory = nullptr;
  const cudaError_t status = cudaHostAlloc(&memory, bytes, cudaHostAllocMapped);
  if (status == cudaErrorMemoryAllocation) throw NotMeasurable("there is no room for pinned host memory");
  check(status, "allocating pinned host memory");
  return memory;
}

void release_mapped(void* memory) noexcept { cudaFreeHost(memory); }

void scrub_shared_memory() {
  static const int bytes = [] {
    int device = 0;
    int most = 0;
    check(cudaGetDevice(&device), "finding the GPU");
    check(cudaDeviceGetAttribute(&most, cudaDevAttrMaxSharedMemoryPerBlockOptin, device), "describing the GPU");
    check(cudaFuncSetAttribute(routerlab_scrub, cudaFuncAttributeMaxDynamicSharedMemorySize, most),
          "asking for all shared memory");
    return most;
  }();
  const kernels::Geometry geometry{dim3(kernels::device_traits().multiprocessors), 1024, static_cast<size_t>(bytes)};
  check(kernels::launch(routerlab_scrub, geometry, on_stream(), bytes / 4), "scrubbing shared memory");
}

void produce_late(const View& to, const View& from) {
  check(kernels::launch(routerlab_late_producer, {dim3(held_blocks), threads}, on_stream(), to, from, next_hold()),
        "launching the late producer");
}

void write_to_host_meanwhile() {
  static uint4* const sink = static_cast<uint4*>(allocate_mapped(sink_pieces * sizeof(uint4)));
  const OnSecondStream beside;
  check(kernels::launch(routerlab_host_writer, {dim3(held_blocks), threads}, on_stream(), sink, next_hold()),
        "launching the writer");
}

void hold_stream() {
  check(kernels::launch(routerlab_hold, {dim3(1), 32}, on_stream(), next_hold()), "holding a stream");
}

void release_held_kernels() { released_tickets() = next_hold().ticket; }

void consume(const std::array<View, 3>& to, const std::array<View, 3>& from) {
  Copies copies;
  std::copy(to.begin(), to.end(), copies.to);
  std::copy(from.begin(), from.end(), copies.from);
  check(kernels::launch(routerlab_consumer, {dim3(held_blocks), threads}, on_stream(true), copies),
        "launching the consumer");
}

}  // namespace routerlab::gpu
