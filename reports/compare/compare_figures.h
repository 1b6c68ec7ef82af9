// The part of a comparison that is a matter of degree: times and errors.
#pragma once

#include "core/results/verify_results.h"
#include "reports/compare/comparison.h"

namespace routerlab {

// Both runs must hold the tier.
void compare_figures(TierComparison& tier, const ProfileRun& before, const ProfileRun& after,
                     const RegressionLimits& limits);
void compare_figures(TierComparison& tier, const VerifyRun& before, const VerifyRun& after,
                     const RegressionLimits& limits);

}  // namespace routerlab
