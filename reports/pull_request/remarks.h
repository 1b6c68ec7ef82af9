// What a reviewer must not miss, and the tables do not say. Each remark is one line.
#pragma once

#include "reports/pull_request/contests.h"

namespace routerlab {

// The gravest first: failures, what spoilt the timing, what a pass leaves open, and the peers that were left out.
std::vector<std::string> remarks_on(const std::vector<Contest>& contests);

// What a tier's pass does not cover, and what its declarations cost.
std::vector<std::string> limits_of(const Side& side);

// How the outputs of the candidate and the baseline differ, if they were compared.
std::vector<std::string> agreement_of(const Contest& contest);

}  // namespace routerlab
