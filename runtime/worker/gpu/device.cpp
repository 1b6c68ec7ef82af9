// Finding the GPU, describing it, and its memory.
#include <cublasLt.h>
#include <cupti.h>

#include <filesystem>
#include <fstream>

#include "core/support/error.h"
#include "kernels/common/launch.h"
#include "runtime/worker/gpu.h"
#include "runtime/worker/gpu/cuda_check.h"
#include "runtime/worker/host.h"

namespace routerlab::gpu {
namespace {

std::string cuda_version_text(int version) { return fmt::format("{}.{}", version / 1000, version % 1000 / 10); }

cudaDeviceProp properties() {
  int device = 0;
  cudaDeviceProp result{};
  check(cudaGetDevice(&device), "finding the GPU");
  check(cudaGetDeviceProperties(&result, device), "describing the GPU");
  return result;
}

std::string start_cuda() {
  int driver = 0;
  if (cudaDriverGetVersion(&driver) != cudaSuccess || driver == 0) return "this machine has no NVIDIA driver";
  int devices = 0;
  cudaError_t status = cudaGetDeviceCount(&devices);
  if (status == cudaErrorInsufficientDriver) {
    return fmt::format(
        "the driver is for CUDA {} and routerlab was built with {}: upgrade the driver, or build with "
        "an older toolkit",
        cuda_version_text(driver), cuda_version_text(CUDART_VERSION));
  }
  if (status == cudaSuccess) status = cudaFree(nullptr);
  if (status != cudaSuccess) return fmt::format("CUDA found no GPU to use: {}", cudaGetErrorString(status));
  const cudaDeviceProp device = properties();
  if (device.major < 8) return fmt::format("{} is older than Ampere, the first with bf16", device.name);
  if (kernels::device_traits().status != cudaSuccess) {
    return fmt::format("this build has no code for {}: build with -DROUTERLAB_CUDA_ARCHITECTURES={}{}", device.name,
                       device.major, device.minor);
  }
  return {};
}

// torch brings its own cuBLAS and CUPTI, and whichever copy was loaded first serves everyone.
std::map<std::string, std::string> loaded_libraries() {
  std::map<std::string, std::string> libraries;
  std::ifstream maps("/proc/self/maps");
  for (std::string line; std::getline(maps, line);) {
    if (line.find('/') == std::string::npos) continue;
    const std::filesystem::path path = line.substr(line.find('/'));
    const std::string name = path.filename().string();
    for (const char* wanted : {"libcuda.so", "libcudart.so", "libcublas.so", "libcublasLt.so", "libcupti.so"}) {
      if (name.starts_with(wanted)) libraries[name] = path.string();
    }
  }
  return libraries;
}

}  // namespace

const std::string& unavailable_reason() {
  static const std::string reason = start_cuda();
  return reason;
}

void describe(Environment& environment) {
  environment.no_gpu_reason = unavailable_reason();
  if (!unavailable_reason().empty()) return;
  const cudaDeviceProp device = properties();
  environment.gpu = device.name;
  environment.compute_capability = 10 * device.major + device.minor;
  environment.multiprocessors = device.multiProcessorCount;
  environment.l2_bytes = device.l2CacheSize;
  environment.libraries = loaded_libraries();

  int driver = 0;
  check(cudaDriverGetVersion(&driver), "asking for the driver's version");
  environment.versions["driver"] = "for CUDA " + cuda_version_text(driver);
  for (const auto& [name, path] : environment.libraries) {
    constexpr std::string_view driver_library = "libcuda.so.";
    if (name.starts_with(driver_library))
      environment.versions["driver"].insert(0, name.substr(driver_library.size()) + " ");
  }
  environment.versions["CUDA"] = cuda_version_text(CUDART_VERSION);
  const size_t cublas = cublasLtGetVersion();
  environment.versions["cuBLASLt"] = fmt::format("{}.{}.{}", cublas / 10000, cublas / 100 % 100, cublas % 100);
  if (uint32_t cupti = 0; cuptiGetVersion(&cupti) == CUPTI_SUCCESS)
    environment.versions["CUPTI"] = std::to_string(cupti);
}

int64_t l2_bytes() {
  static const int64_t bytes = properties().l2CacheSize;
  return bytes;
}

// Never destroyed: torch keeps memory and workspaces by stream, and may outlive the worker.
void* stream() {
  static std::array<cudaStream_t, 2> streams{};
  cudaStream_t& chosen = streams[OnSecondStream::is_active ? 1 : 0];
  if (chosen == nullptr) check(cudaStreamCreateWithFlags(&chosen, cudaStreamNonBlocking), "making a stream");
  return chosen;
}

void* allocate(size_t bytes) {
  void* memory = nullptr;
  const cudaError_t status = cudaMalloc(&memory, bytes);
  if (status == cudaErrorMemoryAllocation) {
    throw machine_unable("the GPU has no room for {} MB more: use fewer tokens, tiers or batch sizes", bytes >> 20);
  }
  check(status, "allocating");
  return memory;
}

void release(void* memory) noexcept { cudaFree(memory); }

void fill(void* memory, int byte, size_t bytes) {
  check(cudaMemsetAsync(memory, byte, bytes, static_cast<cudaStream_t>(stream())), "filling a buffer");
}

void copy(const View& to, const View& from) {
  auto* const queue = static_cast<cudaStream_t>(stream());
  const bool dense = from.rows == 1 || (to.stride == to.columns && from.stride == from.columns);
  check(dense ? cudaMemcpyAsync(to.data, from.data, from.rows * from.row_bytes(), cudaMemcpyDefault, queue)
              : cudaMemcpy2DAsync(to.data, to.stride_bytes(), from.data, from.stride_bytes(), from.row_bytes(),
                                  from.rows, cudaMemcpyDefault, queue),
        "copying a buffer");
}

void synchronize() { check(cudaDeviceSynchronize(), "waiting for the GPU"); }

bool healthy() {
  if (!unavailable_reason().empty()) return true;
  cudaGetLastError();
  return cudaDeviceSynchronize() == cudaSuccess;
}

}  // namespace routerlab::gpu

int rl_worker_cuda_version() { return CUDART_VERSION; }
