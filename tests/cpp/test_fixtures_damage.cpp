#include <csignal>

#include "fixtures/attributes.h"
#include "fixtures/hdf5/reader_process.h"
#include "tests/cpp/catch.h"

namespace routerlab::testing {
namespace {

TEST_CASE("a crash while reading a file is a refusal", "[fixtures]") {
  ReaderProcess process([](const ReaderProcess::Request& request, std::byte* /*buffer*/) {
    if (request.item == 1) std::raise(SIGSEGV);
    return std::string("sound");
  });
  CHECK(process.ask({.item = 0}) == "sound");
  CHECK_REFUSED(process.ask({.item = 1}), "it is damaged");
}

TEST_CASE("text from a file becomes one line of valid UTF-8", "[fixtures]") {
  CHECK(one_line("a\nb\x1B[0m \xC3\xA9 \xC3 \xED\xA0\x80") == "a b [0m \xC3\xA9 ? ???");
}

}  // namespace
}  // namespace routerlab::testing
