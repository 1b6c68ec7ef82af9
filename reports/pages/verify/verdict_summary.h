// The first screen of router-verify: each tier's verdict, what a pass leaves open, and each failure in a few lines.
#pragma once

#include "core/results/verify_results.h"
#include "reports/print/document.h"

namespace routerlab {

// Of the tiers that ran.
void add_verdict_table(Document& document, const VerifyRun& run);

// The cost of declarations, findings, probes that were left out, and tiers that did not run. Each is said once.
void add_remarks(Document& document, const std::vector<const VerifyRun*>& runs);

// For each tier that failed: the likely cause, what, where, one example, and the command that replays it.
void add_failure_summaries(Document& document, const VerifyRun& run);

// "passes as declared (bf16 logits): 18 of 4,096 tokens change experts", and the same of a probe.
std::vector<std::string> declaration_costs(const TierResult& tier);

}  // namespace routerlab
