#include <csignal>

#include "core/support/files.h"
#include "core/support/random.h"
#include "fixtures/hdf5/reader_process.h"
#include "tests/cpp/catch.h"
#include "tests/fuzz/parsers.h"

namespace routerlab::testing {
namespace {

std::string mutated(std::string text, Random& random) {
  for (int64_t edits = 1 + random.below(3); edits > 0 && !text.empty(); --edits) {
    const int64_t at = random.below(static_cast<int64_t>(text.size()));
    const int64_t kind = random.below(8);
    if (kind == 0) {
      text.resize(at);
    } else if (kind == 1) {
      text.insert(at, text.substr(random.below(at + 1), random.below(16)));
    } else if (kind == 2) {
      text.replace(at, 4, "\xFF\xFF\xFF\xFF");
    } else {
      text[at] = static_cast<char>(text[at] ^ (1 << random.below(8)));
    }
  }
  return text;
}

TEST_CASE("a mutated dump or config is read or refused, and nothing else", "[fixtures]") {
  constexpr int mutations = 1000;
  int seeds = 0;
  for (const auto& entry : std::filesystem::directory_iterator(ROUTERLAB_SOURCE_DIR "/tests/fuzz/seeds")) {
    INFO(entry.path());
    const std::string seed = read_text_file(entry.path(), 1 << 20);
    CHECK(parse_every_way(seed));
    Random random(8);
    int refused = 0;
    for (int i = 0; i < mutations; ++i) refused += parse_every_way(mutated(seed, random)) ? 0 : 1;
    CHECK(refused > mutations / 10);
    ++seeds;
  }
  CHECK(seeds >= 9);
}

TEST_CASE("a pickle that holds itself, or doubles at every level, is refused", "[fixtures]") {
  using namespace std::string_literals;
  const auto read = [](const std::string& pickle) {
    const formats::ZipEntry entry{formats::Bytes::of_text(pickle), static_cast<int64_t>(pickle.size())};
    return formats::read_torch({{"data.pkl", entry}}, "", "file");
  };
  CHECK_REFUSED(read("]q\0h\0a."s), "hold themselves");
  std::string doubling = ")";
  for (int level = 0; level < 30; ++level) doubling += "q\0h\0\x86"s;
  CHECK_REFUSED(read(doubling + "."), "nested too deeply");
}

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
