// Results as JUnit XML, for CI systems: a suite for each fixture. What did not run is skipped, never passed.
#pragma once

#include "core/results/profile_results.h"
#include "core/results/verify_results.h"
#include "reports/compare/comparison.h"

namespace routerlab {

// A test for each tier's verdict, and one for each of its checks.
std::string to_junit(const VerifyResults& results);
// A test for each tier, with its times as output. Being slower than the baseline is no failure: compare judges speed.
std::string to_junit(const ProfileResults& results);
// A test for each tier, which fails if it makes the command exit 1.
std::string to_junit(const Comparison& comparison);

}  // namespace routerlab
