// What router-verify prints under --details, and folds in markdown.
#pragma once

#include "core/results/verify_results.h"
#include "reports/print/document.h"

namespace routerlab {

void add_details(Document& document, const VerifyRun& run);

// All that a profiler's trace has to show.
void add_kernels(Document& document, const VerifyRun& run);

}  // namespace routerlab
