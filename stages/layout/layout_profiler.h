// Times layout tiers on one fixture (docs/parallelism.md).
#pragma once

#include "profile/rounds.h"
#include "runtime/client/layout_client.h"

namespace routerlab {

struct LayoutProfileSettings {
  std::vector<LayoutStep> steps;
  std::vector<Method> methods;  // for GPU tiers
  RoundPolicy rounds;
};

// `run` arrives with its settings, and gains the tiers and their timings. Speed-ups are over the first tier of a table.
void profile_layouts(const RoutedTokens& routed, const std::vector<ListedTier>& tiers,
                     const LayoutProfileSettings& settings, LayoutClient& client, LayoutRun& run);

}  // namespace routerlab
