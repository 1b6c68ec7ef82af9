#include "runtime/protocol/tier_name.h"
#include "tests/cpp/catch.h"

namespace routerlab::testing {
namespace {

// Each piece as [target parameters first-last], with an open end left blank.
std::string pieces(const std::vector<TierChoice>& choices) {
  std::string text;
  for (const TierChoice& choice : choices) {
    text += fmt::format("[{} {} {}-{}]", choice.target, choice.parameters, choice.first,
                        choice.last == max_batch_size ? "" : std::to_string(choice.last));
  }
  return text;
}

TEST_CASE("a tier's name pairs, dispatches and passes parameters", "[tiers]") {
  const TierName name = parse_tier_name("MMA?split=2@1-16/cpu@17/cublas@18-+gate");
  CHECK(pieces(name.first) == "[mma split=2 1-16][cpu  17-17][cublas  18-]");
  CHECK(pieces(name.second) == "[gate  0-]");
  CHECK_FALSE(name.needs_python());
}

TEST_CASE("a path may hold the characters of the tier syntax", "[tiers]") {
  const TierName name = parse_tier_name("/home/a@b/c++/libMine.so.1@1-8/../x/mine.py:Route+./gate.so");
  CHECK(pieces(name.first) == "[/home/a@b/c++/libMine.so.1  1-8][../x/mine.py:Route  0-]");
  CHECK(pieces(name.second) == "[./gate.so  0-]");
  CHECK(name.first[0].kind == TierKind::library);
  CHECK(name.needs_python());
}

TEST_CASE("an alias stays within the batch sizes that it is given", "[tiers]") {
  const TierName name = parse_tier_name("ladder@4-64");
  CHECK(name.first.size() > 1);
  for (const TierChoice& piece : name.first) CHECK((piece.first >= 4 && piece.last <= 64));
}

TEST_CASE("a bad tier name is refused with its cure", "[tiers]") {
  CHECK_REFUSED(parse_tier_name("mam"), "cublas");
  CHECK_REFUSED(parse_tier_name("mine.py"), "mine.py:route");
  CHECK_REFUSED(parse_tier_name("mma/cublas"), "mma@1-16/cublas");
  CHECK_REFUSED(parse_tier_name("ladder?split=2"), "no parameters");
  CHECK_REFUSED(parse_tier_name("mma+gate+gate", &stage_of("route")), "cannot read '+gate'");
  for (const char* bad : {"mma@", "mma@9-1", "mma@-4", "mma@x"}) CHECK_REFUSED(parse_tier_name(bad), "not a range");
  for (const char* bad : {"", "mma+", "+gate", "mma@1/"}) CHECK_REFUSED(parse_tier_name(bad), "no tier ''");
}

}  // namespace
}  // namespace routerlab::testing
