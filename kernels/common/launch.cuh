// Launches a kernel with the attributes that LaunchOptions and a cluster call for.
#pragma once

#include "kernels/common/launch.h"

namespace routerlab::kernels {

__host__ __device__ constexpr int64_t ceil_div(int64_t a, int64_t b) { return (a + b - 1) / b; }

struct Geometry {
  dim3 grid;
  int threads = 32;
  size_t shared_bytes = 0;
  dim3 cluster = {1, 1, 1};
};

// Give the most that the kernel is ever launched with, so that two threads cannot lower it for each other.
template <class Kernel>
cudaError_t allow_shared_bytes(Kernel kernel, int bytes) {
  return cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, bytes);
}

template <class... Parameters, class... Arguments>
cudaError_t launch(void (*kernel)(Parameters...), const Geometry& geometry, const LaunchOptions& options,
                   const Arguments&... arguments) {
  cudaLaunchAttribute attributes[2] = {};
  unsigned count = 0;
  if (options.pdl && device_traits().has_pdl()) {
    attributes[count].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[count++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (geometry.cluster.x * geometry.cluster.y * geometry.cluster.z > 1) {
    attributes[count].id = cudaLaunchAttributeClusterDimension;
    attributes[count++].val.clusterDim = {geometry.cluster.x, geometry.cluster.y, geometry.cluster.z};
  }
  const cudaLaunchConfig_t config{
      geometry.grid, dim3(geometry.threads), geometry.shared_bytes, options.stream, attributes, count};
  return cudaLaunchKernelEx(&config, kernel, arguments...);
}

}  // namespace routerlab::kernels
