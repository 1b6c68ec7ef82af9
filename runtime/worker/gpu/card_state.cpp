// The card's clock, who else uses it, and what it can do at best. Nothing here changes a setting.
#include <dlfcn.h>

#include <algorithm>

#include "runtime/worker/gpu/cublas_plan.h"
#include "runtime/worker/gpu/helper_kernels.h"
#include "runtime/worker/memory.h"
#include "runtime/worker/timing/gpu_timing.h"

namespace routerlab::gpu {
namespace {

constexpr int64_t probe_ns = 50'000;
constexpr int64_t watch_ns = 5'000'000;  // longer than the driver's time slice

int current_device() {
  int device = 0;
  check(cudaGetDevice(&device), "finding the GPU");
  return device;
}

// In host memory that the GPU can write, for the life of the process.
SpinReport* spin_report() {
  static void* const memory = [] {
    void* allocated = nullptr;
    check(cudaHostAlloc(&allocated, sizeof(SpinReport), cudaHostAllocMapped), "allocating");
    return allocated;
  }();
  return static_cast<SpinReport*>(memory);
}

// NVML comes with the driver and its header does not, so the few types are declared here. Returns 0 if it cannot tell.
int processes_by_nvml() {
  struct ProcessInfo {
    unsigned id;
    unsigned long long memory;
    unsigned gpu_instance, compute_instance;
  };
  static void* const library = dlopen("libnvidia-ml.so.1", RTLD_NOW);
  if (library == nullptr) return 0;
  const auto succeeds = [](const char* name, auto... arguments) {
    const auto function = reinterpret_cast<int (*)(decltype(arguments)...)>(dlsym(library, name));
    return function != nullptr && function(arguments...) == 0;
  };
  std::array<char, 32> bus{};
  check(cudaDeviceGetPCIBusId(bus.data(), bus.size(), current_device()), "finding the GPU");
  if (!succeeds("nvmlInit_v2")) return 0;
  void* device = nullptr;
  std::array<ProcessInfo, 256> processes{};
  unsigned count = processes.size();
  const bool known = succeeds("nvmlDeviceGetHandleByPciBusId_v2", bus.data(), &device) &&
                     succeeds("nvmlDeviceGetComputeRunningProcesses_v3", device, &count, processes.data());
  succeeds("nvmlShutdown");
  return known ? static_cast<int>(count) : 0;
}

Buffer noise(int64_t rows, int64_t columns) {
  Buffer buffer(Device::gpu, DType::bf16, rows, columns);
  fill_with_noise(buffer.view().data, rows * buffer.view().stride_bytes());
  return buffer;
}

double least_seconds(const std::function<void()>& work) {
  constexpr int repeats = 4;
  work();
  const std::unique_ptr<Graph> graph = capture([&] {
    for (int repeat = 0; repeat < repeats; ++repeat) work();
  });
  double least = 1e30;
  for (int trial = 0; trial < 3; ++trial) {
    graph->launch();
    graph->launch_timed();
    least = std::min(least, graph->timed_microseconds());
  }
  return least / repeats / 1e6;
}

double read_bandwidth() {
  const Buffer memory = noise(16, l2_bytes() / 2);
  const int64_t bytes = 16 * l2_bytes();
  return static_cast<double>(bytes) / least_seconds([&] { read_through(memory.view().data, bytes); });
}

double product_rate() {
  constexpr int64_t tokens = 8192, side = 4096;
  const Buffer hidden = noise(tokens, side), weight = noise(side, side), logits(Device::gpu, DType::bf16, tokens, side);
  const Buffer workspace(Device::gpu, DType::uint8, 1, cublas_workspace_bytes);
  const CublasHandle handle = make_cublas_handle();
  const CublasPlan plan(handle.get(), hidden.view(), weight.view(), logits.view(), false);
  if (!plan.has_algorithm()) throw NotMeasurable("cuBLASLt has no algorithm for a large bf16 product");
  return 2.0 * tokens * side * side / least_seconds([&] {
           plan.run(hidden.view().data, weight.view().data, nullptr, logits.view().data, workspace.view().data,
                    stream());
         });
}

}  // namespace

void empty_l2() {
  // Never freed, since CUDA may be gone by the time that statics are destroyed.
  static const size_t bytes = l2_bytes() * 9 / 4;
  static const void* const memory = [] {
    void* allocated = allocate(bytes);
    fill_with_noise(allocated, bytes);
    return allocated;
  }();
  read_through(memory, bytes);
}

void start_clock_probe() { spin(probe_ns, spin_report()); }

double probed_clock_mhz() {
  return 1e3 * static_cast<double>(spin_report()->cycles) / static_cast<double>(spin_report()->nanoseconds);
}

GpuWatch watch(bool count_processes) {
  spin(watch_ns, spin_report());
  synchronize();
  int rated_khz = 0;
  check(cudaDeviceGetAttribute(&rated_khz, cudaDevAttrClockRate, current_device()), "describing the GPU");
  return {static_cast<double>(spin_report()->longest_pause_ns) / 1e3, count_processes ? processes_by_nvml() : 0,
          rated_khz / 1e3};
}

Ceilings measure_ceilings() { return {read_bandwidth(), product_rate()}; }

}  // namespace routerlab::gpu
