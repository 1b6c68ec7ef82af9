// What every CUDA launcher here takes. A launcher neither allocates nor synchronises, and can be captured in a graph.
#pragma once

#include <cuda_runtime_api.h>

#include "core/model/router_spec.h"

namespace routerlab::kernels {

struct LaunchOptions {
  cudaStream_t stream = nullptr;
  // Programmatic dependent launch: start, and load the router, while the kernel ahead still runs.
  bool pdl = true;
};

struct DeviceTraits {
  cudaError_t status = cudaSuccess;  // an error when this build has no code for the device
  int multiprocessors = 0;
  int block_shared_bytes = 0;  // the most that a block can ask for
  int architecture = 0;        // of the device, such as 89
  // The architecture that the running code was compiled for, such as 90. It can be older than the device, and
  // then lacks the instructions of PDL and clusters.
  int code_architecture = 0;
  bool has_wgmma = false;  // the code is for sm_90a

  bool has_pdl() const { return code_architecture >= 90; }
  bool has_clusters() const { return code_architecture >= 90; }
};

// Of the current device; looked up once in each thread.
const DeviceTraits& device_traits();

}  // namespace routerlab::kernels
