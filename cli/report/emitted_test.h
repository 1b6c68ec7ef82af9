// pr --emit-test: a pytest of the candidate that needs no routerlab. python/routerlab/emit/ writes it.
#pragma once

#include "reports/pull_request/contests.h"

namespace routerlab::cli {

// Throws bad_input unless there is one candidate, a router's function in a Python file. Call it before the work.
void require_test_emittable(const std::vector<std::string>& candidates, const StageInfo& stage);

// For the first router that the candidate ran on. It imports the candidate and calls it once. `path` is where the text
// will lie. Throws bad_input for a kernel or a rule that the test cannot cover.
std::string emitted_test(const std::string& candidate, const Evidence& evidence, const std::string& path);

}  // namespace routerlab::cli
