#pragma once

#include <cuda_runtime_api.h>

#include "core/tensor/view.h"

namespace routerlab::testing {

// Lets the next kernel start at once, dawdles, and only then copies. A kernel that reads its input before the wait
// of programmatic dependent launch sees what was there before. Both views are dense, with 16-bit elements or wider.
cudaError_t copy_late(const View& from, const View& to, cudaStream_t stream);

}  // namespace routerlab::testing
