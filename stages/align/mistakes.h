// Mistakes that align kernels are known to make (docs/align.md).
#pragma once

#include "stages/align/tables.h"

namespace routerlab::align {

// The first that would give these wrong tables, as a sentence, or nothing.
std::string find_mistake(const Routing& routing, const Tensors& tables);

}  // namespace routerlab::align
