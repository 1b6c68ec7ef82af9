// What verification found, as one table.
#pragma once

#include "reports/print/document.h"
#include "reports/pull_request/contests.h"

namespace routerlab {

// A column for each tier, and a row for each question that was asked of any. All the contests are of one stage.
// Of more than `most_tiers`, those that fared worst stay.
Table checks_table(const std::vector<const Contest*>& contests, bool with_peers, size_t most_tiers);

}  // namespace routerlab
