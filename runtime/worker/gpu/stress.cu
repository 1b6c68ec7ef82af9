#include <tuple>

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

template <class Piece>
__device__ void copy_pieces(const View& to, const View& from) {
  const int64_t pieces = from.columns * size_of(from.dtype) / sizeof(Piece);
  // A table is one column.
  const int64_t lanes = from.columns == 1 ? 1 : blockDim.x;
  const int64_t thread = int64_t{blockIdx.x} * blockDim.x + threadIdx.x;
  for (int64_t row = thread / lanes; row < from.rows; row += gridDim.x * blockDim.x / lanes) {
    for (int64_t i = thread % lanes; i < pieces; i += lanes) to.row<Piece>(row)[i] = from.row<volatile Piece>(row)[i];
  }
}

// A shifted row is aligned to no more than its element.
__device__ void copy_rows(const View& to, const View& from) {
  from.dtype == DType::uint8 ? copy_pieces<uint8_t>(to, from) : copy_pieces<uint16_t>(to, from);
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
  static constexpr int most = 16;
  View to[most], from[most];
};

__global__ void routerlab_consumer(const __grid_constant__ Copies copies) {
  ptx::wait_for_producer();
  for (int i = 0; i < Copies::most && copies.from[i]; ++i) copy_rows(copies.to[i], copies.from[i]);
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

void consume(std::span<const std::pair<View, View>> pairs) {
  Copies copies;
  for (size_t i = 0; i < pairs.size(); ++i) std::tie(copies.to[i], copies.from[i]) = pairs[i];
  check(kernels::launch(routerlab_consumer, {dim3(held_blocks), threads}, on_stream(true), copies),
        "launching the consumer");
}

}  // namespace routerlab::gpu
