// JSON for the timing types that both the result files and the worker's messages use.
#pragma once

#include "core/results/json.h"
#include "core/results/profile_results.h"

namespace routerlab {

ROUTERLAB_JSON(KernelTime, start_us, duration_us)
ROUTERLAB_JSON(Ceilings, bytes_per_second, flops_per_second)

}  // namespace routerlab
