// libFuzzer's entry point. tests/fuzz/run builds and runs it.
#include "tests/fuzz/parsers.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  routerlab::testing::parse_every_way({reinterpret_cast<const char*>(data), size});
  return 0;
}
