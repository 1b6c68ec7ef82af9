// Turning CUDA's return codes into exceptions, and owning its handles.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <string>
#include <type_traits>

#include "runtime/protocol/requests.h"

namespace routerlab::gpu {

// A kernel's fault surfaces at whichever call comes next, so any failure counts against the tier at hand.
inline void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  throw TierCrash(std::string(cudaGetErrorName(status)) + " (" + cudaGetErrorString(status) + ") while " + doing);
}

template <auto Destroy>
struct Destroyer {
  template <class Handle>
  void operator()(Handle handle) const {
    Destroy(handle);
  }
};

template <class Handle, auto Destroy>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroyer<Destroy>>;

}  // namespace routerlab::gpu
