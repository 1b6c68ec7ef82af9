// Results as one flat table (RFC 4180). Text that a spreadsheet would run as a formula gets a leading apostrophe.
#pragma once

#include "core/results/profile_results.h"
#include "core/results/verify_results.h"
#include "reports/compare/comparison.h"

namespace routerlab {

// A row for each timing, and one for each tier that has none.
std::string to_csv(const ProfileResults& results);
// A row for each tier.
std::string to_csv(const VerifyResults& results);
// A row for each time and each error that was compared, and for each other change.
std::string to_csv(const Comparison& comparison);

}  // namespace routerlab
