// The invariance audit's tables, for the tiers whose bits vary.
#pragma once

#include "core/results/verify_results.h"
#include "reports/print/document.h"

namespace routerlab {

void add_invariance_audit(Document& document, const VerifyRun& run);

}  // namespace routerlab
