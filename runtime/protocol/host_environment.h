#pragma once

#include "core/results/results.h"

namespace routerlab {

// What can be said of this machine without starting CUDA.
Environment host_environment();

}  // namespace routerlab
