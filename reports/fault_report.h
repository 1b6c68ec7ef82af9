// The parts of router-verify's report that say what kind of fault a tier has, and how it did in the probes.
#pragma once

#include "core/verify_results.h"
#include "reports/document.h"

namespace routerlab {

// Such as "selection", or "races, and also layout". Empty for a tier without faults.
std::string fault_kinds_text(const TierResult& tier);

void add_faults(Document& document, const VerifyRun& run);
void add_probes(Document& document, const VerifyRun& run);

// Preconditions and waivers, for a summary that leaves out the runs that passed.
void add_exemptions(Document& document, const std::vector<const VerifyRun*>& runs);

}  // namespace routerlab
