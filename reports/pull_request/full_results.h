// All that is known of one contest, for the folded part of a body.
#pragma once

#include "reports/print/document.h"
#include "reports/pull_request/contests.h"

namespace routerlab {

// With spreads, intervals and crossovers. `details` adds the other methods, each kernel and the card's ceilings.
void add_all_times(Document& document, const Contest& contest, bool details);

// The data, every check and failure, and why any tier did not run.
void add_all_checks(Document& document, const Contest& contest, bool with_table);

}  // namespace routerlab
