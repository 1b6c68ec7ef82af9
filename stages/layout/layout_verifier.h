// Checks layout tiers on one fixture (docs/parallelism.md).
#pragma once

#include "runtime/client/layout_client.h"

namespace routerlab {

// `run` arrives with its settings, and gains the tiers.
void verify_layouts(const RoutedTokens& routed, const std::vector<ListedTier>& tiers, LayoutClient& client,
                    LayoutRun& run);

}  // namespace routerlab
