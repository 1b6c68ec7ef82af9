// What contests come to, in one line.
#pragma once

#include "reports/print/document.h"
#include "reports/pull_request/contests.h"

namespace routerlab {

// The GPU, or the CPU for times by the host's clock.
std::string hardware_name(const Contest& contest);

// For contests of one candidate and one baseline. A loss is named as plainly as a gain, and a failure before both.
Paragraph conclusion_of(const std::vector<const Contest*>& contests);

}  // namespace routerlab
