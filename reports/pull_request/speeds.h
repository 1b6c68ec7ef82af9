// The one table of speed that a body shows, and its picture.
#pragma once

#include "reports/print/document.h"
#include "reports/pull_request/contests.h"

namespace routerlab {

// One contest of one step gets its times, with a row for each batch size. Any more get a row each, of speed-ups.
// Where rows or sizes must go, the worst stay, and a line under the table says so.
void add_speeds(Document& document, const std::vector<Contest>& contests, size_t most_rows);

// In SVG. Empty if no speed-up can be claimed.
std::string speed_up_picture(const std::vector<Contest>& contests);

// "1.35x", "0.82x, slower", "no difference", or why there is no claim.
Cell speedup_cell(const Contest& contest, const Bout& bout, const std::optional<Speedup>& speedup);

}  // namespace routerlab
