// CUDA's errors as exceptions.
#pragma once

#include <cuda_runtime_api.h>

#include <stdexcept>
#include <string>

namespace routerlab::library {

// Also forgets a failure, so that the next call does not meet it again.
inline bool succeeded(cudaError_t status) {
  if (status != cudaSuccess) cudaGetLastError();
  return status == cudaSuccess;
}

inline void check(cudaError_t status, const char* doing) {
  if (succeeded(status)) return;
  const char* cure = status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction
                         ? ": build routerlab with this GPU in ROUTERLAB_CUDA_ARCHITECTURES"
                         : "";
  throw std::runtime_error(std::string("CUDA failed while ") + doing + ": " + cudaGetErrorString(status) + cure);
}

}  // namespace routerlab::library
