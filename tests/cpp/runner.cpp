// Catch2 2 is a header whose body must be compiled once. Catch2 3 is a library.
#if __has_include(<catch2/catch_session.hpp>)
#include <catch2/catch_session.hpp>
#else
#define CATCH_CONFIG_RUNNER
#include <catch2/catch.hpp>
#endif

#include "tests/cpp/runner.h"

int routerlab::testing::run_tests(int argc, char** argv) {
  // Catch2 returns the number of failures, which could be taken for the code of a skip.
  return Catch::Session().run(argc, argv) == 0 ? 0 : 1;
}
