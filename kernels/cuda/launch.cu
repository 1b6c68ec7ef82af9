#include <array>
#include <mutex>

#include "kernels/cuda/launch.h"

namespace routerlab::kernels {
namespace {

__global__ void architecture_probe() {}

DeviceTraits look_up(int device) {
  DeviceTraits traits;
  cudaFuncAttributes attributes{};
  traits.status = cudaFuncGetAttributes(&attributes, architecture_probe);
  if (traits.status != cudaSuccess) return traits;
  traits.code_architecture = attributes.ptxVersion;
  traits.status = cudaDeviceGetAttribute(&traits.multiprocessors, cudaDevAttrMultiProcessorCount, device);
  return traits;
}

}  // namespace

const DeviceTraits& device_traits() {
  constexpr int max_devices = 64;
  static std::array<DeviceTraits, max_devices> traits;
  static std::array<std::once_flag, max_devices> known;
  static const DeviceTraits no_device{cudaErrorNoDevice};
  int device = 0;
  if (cudaGetDevice(&device) != cudaSuccess || device >= max_devices) return no_device;
  std::call_once(known[device], [device] { traits[device] = look_up(device); });
  return traits[device];
}

}  // namespace routerlab::kernels
