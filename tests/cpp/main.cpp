#include "stages/stage.h"
#include "tests/cpp/runner.h"

int main(int argc, char** argv) {
  routerlab::all_stages();
  return routerlab::testing::run_tests(argc, argv);
}
