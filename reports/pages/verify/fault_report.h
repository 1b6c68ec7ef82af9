// The parts of router-verify's report that say what kind of fault a tier has, and how it did in the probes.
#pragma once

#include "core/results/verify_results.h"
#include "reports/print/document.h"

namespace routerlab {

void add_faults(Document& document, const VerifyRun& run);
void add_probes(Document& document, const VerifyRun& run);

// Of a tier that failed elsewhere than in the values of the fixture, whose small errors would read as a pass.
bool errors_mislead(const TierResult& tier);
// Its details, unless they would.
std::vector<Details> telling_errors(const TierResult& tier);

std::string replay_text(const Fault& fault);

}  // namespace routerlab
