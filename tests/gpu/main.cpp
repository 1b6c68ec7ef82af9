#include <cuda_runtime_api.h>
#include <fmt/core.h>

#include "tests/cpp/runner.h"

int main(int argc, char** argv) {
  cudaDeviceProp device{};
  const cudaError_t status = cudaGetDeviceProperties(&device, 0);
  if (status != cudaSuccess) {
    fmt::print("skipped: the GPU tests need an NVIDIA GPU ({})\n", cudaGetErrorString(status));
    return ROUTERLAB_SKIP_CODE;
  }
  if (device.major < 8) {
    fmt::print("skipped: the kernels need sm_80 or newer, and {} is sm_{}{}\n", device.name, device.major,
               device.minor);
    return ROUTERLAB_SKIP_CODE;
  }
  fmt::print("testing on {} (sm_{}{})\n", device.name, device.major, device.minor);
  return routerlab::testing::run_tests(argc, argv);
}
