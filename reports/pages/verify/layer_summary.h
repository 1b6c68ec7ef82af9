// The tables that sum up a verification of several files: one row for each layer, and one for each tier.
#pragma once

#include "core/results/verify_results.h"
#include "reports/print/document.h"

namespace routerlab {

bool has_failure(const VerifyRun& run);

// "2 passed, 1 failed".
std::string verdict_counts(const std::vector<Verdict>& verdicts);

// A tier that did not run counts against a file only if it was named, or if none ran.
Verdict verdict_of(const VerifyRun& run);

void add_layer_summary(Document& document, const std::vector<const VerifyRun*>& runs, const Environment& environment);

}  // namespace routerlab
