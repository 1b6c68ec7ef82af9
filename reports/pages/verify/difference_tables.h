// The parts of the verify report that set outputs against each other, and not against FP64.
#pragma once

#include "core/results/verify_results.h"
#include "reports/print/document.h"

namespace routerlab {

// Exact below 100,000, then as "1.2e6".
std::string ulp_text(int64_t ulps);

void add_batch_differences(Document& document, const VerifyRun& run);
void add_declined_cases(Document& document, const VerifyRun& run);
void add_tier_pairs(Document& document, const VerifyRun& run);

}  // namespace routerlab
