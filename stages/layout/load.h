// How a routing loads experts and ranks, and what it would send between them (docs/parallelism.md).
#pragma once

#include "stages/layout/results.h"

namespace routerlab {

Load measure_load(const RoutedTokens& routed, const Parallelism& parallelism, const std::vector<int64_t>& batch_sizes);

}  // namespace routerlab
