// The library's CPU half, which has the bits of the GPU's. Failures are thrown.
#pragma once

#include "library/arguments.h"

namespace routerlab::library {

void run_on_cpu(const Arguments& arguments);

}  // namespace routerlab::library
