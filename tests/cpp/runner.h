#pragma once

namespace routerlab::testing {

// Runs Catch2 with this command line. Returns 0 or 1.
int run_tests(int argc, char** argv);

}  // namespace routerlab::testing
