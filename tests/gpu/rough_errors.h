#pragma once

#include <cuda_runtime_api.h>

#include "core/model/router_spec.h"

namespace routerlab::testing {

// Raises *largest, on the device, to the largest error of a rough score over all floats, as a share of its bound. A NaN
// or an infinity that only one side has counts as infinite.
cudaError_t measure_rough_error(Scoring scoring, float* largest);

}  // namespace routerlab::testing
