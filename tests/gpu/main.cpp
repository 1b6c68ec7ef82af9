#include <cuda_runtime_api.h>
#include <fmt/core.h>

#include <cstdlib>

#include "tests/cpp/runner.h"

namespace {

int skip(const std::string& reason) {
  const char* required = std::getenv("ROUTERLAB_REQUIRE_GPU");
  const bool fails = required != nullptr && required != std::string_view() && required != std::string_view("0");
  fmt::print("{}: {}\n", fails ? "failed, since ROUTERLAB_REQUIRE_GPU is set" : "skipped", reason);
  return fails ? 1 : ROUTERLAB_SKIP_CODE;
}

}  // namespace

int main(int argc, char** argv) {
  cudaDeviceProp device{};
  const cudaError_t status = cudaGetDeviceProperties(&device, 0);
  if (status != cudaSuccess)
    return skip(fmt::format("the GPU tests need an NVIDIA GPU ({})", cudaGetErrorString(status)));
  if (device.major < 8)
    return skip(
        fmt::format("the kernels need sm_80 or newer, and {} is sm_{}{}", device.name, device.major, device.minor));
  fmt::print("testing on {} (sm_{}{})\n", device.name, device.major, device.minor);
  return routerlab::testing::run_tests(argc, argv);
}
