// Comparing two result files, tier by tier and batch size by batch size.
#pragma once

#include "reports/compare/comparison.h"
#include "reports/files/results_json.h"

namespace routerlab {

// Throws bad_input for results of different commands, fixtures or token counts.
Comparison compare_results(const Results& before, const Results& after, const RegressionLimits& limits = {});

}  // namespace routerlab
