// Tiers behind routerlab/stage.h: a user's library, or a function of the Python host.
#pragma once

#include "runtime/plugins/built_in.h"

namespace routerlab {

// All that a stage's side of the worker has to do, given its built-in tiers.
std::unique_ptr<Tier> open_stage_tier(const StageInfo& stage, std::span<const BuiltIn> built_in,
                                      const TierChoice& choice, rl_tier_opener opener);

}  // namespace routerlab
