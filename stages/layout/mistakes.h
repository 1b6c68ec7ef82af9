// Mistakes that layout kernels are known to make (docs/parallelism.md).
#pragma once

#include "stages/layout/shapes.h"

namespace routerlab {

// Each that gives the tier's first wrong table. A small table can fit several by chance.
std::vector<std::string> fitting_mistakes(const LayoutShape& shape, const LayoutMatrices& wanted,
                                          const LayoutMatrices& got);

}  // namespace routerlab
