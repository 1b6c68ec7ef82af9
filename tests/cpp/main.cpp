#include "tests/cpp/runner.h"

int main(int argc, char** argv) { return routerlab::testing::run_tests(argc, argv); }
