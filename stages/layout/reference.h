// The layout's tables as their definitions give them. It shares no arithmetic with any kernel.
#pragma once

#include "stages/layout/shapes.h"

namespace routerlab {

// The experts of each rank, in the order of their local ids.
std::vector<std::vector<int32_t>> experts_by_rank(const ExpertPlacement& placed);

// With the ids and the weights themselves.
LayoutMatrices reference_layout(const LayoutShape& shape, Matrix ids, Matrix weights);

}  // namespace routerlab
