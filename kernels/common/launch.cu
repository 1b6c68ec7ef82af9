#include <array>
#include <optional>

#include "kernels/common/launch.h"

namespace routerlab::kernels {
namespace {

// No attribute tells sm_90a from sm_90, so this kernel's limit on threads does.
constexpr int threads_with_wgmma = 64;
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
constexpr int probe_threads = threads_with_wgmma;
#else
constexpr int probe_threads = 32;
#endif

__global__ void __launch_bounds__(probe_threads) architecture_probe() {}

DeviceTraits look_up(int device) {
  DeviceTraits traits;
  cudaFuncAttributes attributes{};
  traits.status = cudaFuncGetAttributes(&attributes, architecture_probe);
  if (traits.status != cudaSuccess) return traits;
  traits.code_architecture = attributes.ptxVersion;
  traits.has_wgmma = attributes.maxThreadsPerBlock == threads_with_wgmma;
  const auto attribute = [&](cudaDeviceAttr which) {
    int value = 0;
    if (traits.status == cudaSuccess) traits.status = cudaDeviceGetAttribute(&value, which, device);
    return value;
  };
  traits.multiprocessors = attribute(cudaDevAttrMultiProcessorCount);
  traits.block_shared_bytes = attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin);
  traits.architecture =
      10 * attribute(cudaDevAttrComputeCapabilityMajor) + attribute(cudaDevAttrComputeCapabilityMinor);
  return traits;
}

}  // namespace

const DeviceTraits& device_traits() {
  constexpr int max_devices = 64;
  static const DeviceTraits no_device{cudaErrorNoDevice};
  thread_local std::array<std::optional<DeviceTraits>, max_devices> known;
  int device = 0;
  if (cudaGetDevice(&device) != cudaSuccess || device >= max_devices) return no_device;
  // A failure may pass, such as having had no memory to load code into.
  if (!known[device] || known[device]->status != cudaSuccess) known[device] = look_up(device);
  return *known[device];
}

}  // namespace routerlab::kernels
