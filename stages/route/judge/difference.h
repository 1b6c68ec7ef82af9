// Bit-for-bit comparison of two routers' outputs for the same tokens.
#pragma once

#include "core/model/outputs.h"
#include "verify/engine/difference.h"

namespace routerlab {

// Logits value by value, and ids as sets and in order, with their weights.
void compare_routes(RowComparer& rows);

// As their namesakes in the engine. The first is over their common first rows.
Difference difference(const Outputs& a, const Outputs& b);
RowComparison compare_rows(const Outputs& a, const Outputs& b, int64_t tokens,
                           const std::function<bool(int64_t)>& counts);

}  // namespace routerlab
