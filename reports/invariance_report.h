// The invariance audit's tables, for the tiers whose bits vary.
#pragma once

#include "core/verify_results.h"
#include "reports/document.h"

namespace routerlab {

void add_invariance_audit(Document& document, const VerifyRun& run);

}  // namespace routerlab
