// Functions of the driver, found at run time so that the library links and loads on a machine without one.
#pragma once

#include <cudaTypedefs.h>
#include <cuda_runtime_api.h>

namespace routerlab::kernels {

// As CUDA 12.0 declared it. Null if the driver lacks it.
template <class Function>
Function driver_function(const char* name) {
  void* function = nullptr;
  cudaDriverEntryPointQueryResult found{};
#if CUDART_VERSION >= 12050
  cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault, &found);
#else
  cudaGetDriverEntryPoint(name, &function, cudaEnableDefault, &found);
#endif
  return reinterpret_cast<Function>(function);
}

}  // namespace routerlab::kernels
