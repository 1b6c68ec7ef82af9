// Comparing the files of router-verify --save-outputs, value by value.
#pragma once

#include "fixtures/fixture.h"
#include "reports/compare/comparison.h"

namespace routerlab::cli {

// Adds to the run of `comparison` that has the same fixture, or starts one if it has no runs. Throws bad_input if the
// files hold no outputs, or have another fixture than each other or than the results.
void compare_outputs(Comparison& comparison, const Fixture& before, const Fixture& after);

}  // namespace routerlab::cli
