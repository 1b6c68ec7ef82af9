#include <numeric>

#include "core/support/files.h"
#include "fixtures/fixture_file.h"
#include "fixtures/synthesize.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/routers.h"

namespace routerlab::testing {
namespace {

Fixture with_every_part(DType dtype) {
  const RouterSpec spec{.hidden = 20,
                        .experts = 8,
                        .rule = {2, Scoring::sqrtsoftplus, false, 1e-20, 2.827, 4, 2, GroupScore::max},
                        .input_dtype = dtype,
                        .weight_dtype = dtype,
                        .bias_dtype = dtype,
                        .has_bias = true,
                        .has_selection_bias = true,
                        .has_expert_scale = true,
                        .vocabulary = 11};
  Fixture fixture = synthesize({"everything", spec}, 5, 7);
  fixture.tokens.is_padding = Matrix(DType::uint8, 5, 1);
  fixture.tokens.is_padding.row<uint8_t>(4)[0] = 1;
  const auto counting = [](int64_t row, int64_t column) { return static_cast<float>(row - column) / 3; };
  const Outputs outputs{
      matrix_of(dtype, 5, 8, counting),
      Matrix::from_integers(5, 3, std::vector<int32_t>(15, -1)),
      matrix_of(DType::fp32, 5, 3, counting),
      {DType::bf16, DType::fp32, DType::fp16, true, true, true, /*shared_slots=*/1, /*shared_weight=*/0.4, true}};
  fixture.recordings.push_back({"../a%2F/mine.py:route", outputs, {1, 2, 5}, {{2, outputs.first(4)}}});
  return fixture;
}

bool same(const Outputs& a, const Outputs& b) {
  return a.logits == b.logits && a.ids == b.ids && a.weights == b.weights && a.declaration == b.declaration;
}

TEST_CASE("a fixture comes back from its file unchanged", "[fixtures]") {
  const TemporaryFolder folder;
  for (const DType dtype : float_types) {
    const Fixture written = with_every_part(dtype);
    write_fixture(written, folder.path() / "a.h5");
    const Fixture read = read_fixture(folder.path() / "a.h5");
    CHECK((read.spec() == written.spec()));
    CHECK(summarize(read).hash == summarize(written).hash);
    CHECK((read.tokens.hidden == written.tokens.hidden));
    CHECK(read.origin == Origin::synthetic);
    CHECK(read.provenance == written.provenance);
    CHECK(read.notes.empty());
    REQUIRE(read.recordings.size() == 1);
    const Recording& recording = read.recordings[0];
    CHECK(recording.name == written.recordings[0].name);
    CHECK(same(recording.outputs, written.recordings[0].outputs));
    CHECK(recording.batch_sizes == std::vector<int64_t>{1, 2, 5});
    CHECK(same(recording.differing.at(2), written.recordings[0].differing.at(2)));

    write_fixture(read, folder.path() / "b.h5");
    CHECK((read_text_file(folder.path() / "a.h5", 1 << 20) == read_text_file(folder.path() / "b.h5", 1 << 20)));
  }
}

TEST_CASE("a range of a file has those tokens and the same rows of its recordings", "[fixtures]") {
  const TemporaryFolder folder;
  const Fixture whole = with_every_part(DType::bf16);
  write_fixture(whole, folder.path() / "a.h5");
  const FixtureFile file(folder.path() / "a.h5");
  CHECK(file.tokens() == 5);
  CHECK((file.spec() == whole.spec()));
  CHECK(file.summary().hash == summarize(whole).hash);
  const Fixture range = file.read(3, 100);
  REQUIRE(range.tokens.count() == 2);
  CHECK(range.tokens.hidden.floats(0) == whole.tokens.hidden.floats(3));
  CHECK(range.tokens.token_ids.row<int32_t>(1)[0] == whole.tokens.token_ids.row<int32_t>(4)[0]);
  CHECK((!range.tokens.padding(0) && range.tokens.padding(1)));
  CHECK(range.recordings.at(0).outputs.logits.floats(1) == whole.recordings[0].outputs.logits.floats(4));
  CHECK(range.recordings[0].differing.at(2).rows() == 1);
}

TEST_CASE("a fixture made, written and hashed in pieces equals the whole one", "[fixtures]") {
  const TemporaryFolder folder;
  // Three pieces, with rows that are no multiple of the hash's 8 bytes.
  const Preset shape{"wide", {.hidden = 40001, .experts = 2, .vocabulary = 5}};
  constexpr int64_t tokens = 421;
  const ReadTokens read = [&](int64_t first, int64_t count) { return synthesize(shape, first, count, 3); };
  const std::string hash = summarize(synthesize(shape, tokens, 3)).hash;
  CHECK(summarize(tokens, read).hash == hash);
  write_fixture(tokens, read, folder.path() / "a.h5");
  CHECK(FixtureFile(folder.path() / "a.h5").summary().hash == hash);
  CHECK(summarize(read_fixture(folder.path() / "a.h5")).hash == hash);
}

TEST_CASE("a fixture's hash follows what a tier is given, and nothing else", "[fixtures]") {
  Fixture fixture = with_every_part(DType::bf16);
  const std::string hash = summarize(fixture).hash;
  fixture.recordings.clear();
  fixture.provenance["model"] = "another";
  CHECK(summarize(fixture).hash == hash);
  SECTION("the rule") { fixture.router.rule.epsilon = 0; }
  SECTION("one bit of one weight") { fixture.router.weight.bytes()[100] ^= std::byte{1}; }
  SECTION("the padding") { fixture.tokens.is_padding = {}; }
  CHECK(summarize(fixture).hash != hash);
}

// Never write this file again: it stands for those that users already have.
TEST_CASE("a file of format version 1 stays readable", "[fixtures]") {
  const Fixture fixture = read_fixture(ROUTERLAB_SOURCE_DIR "/tests/data/fixture_v1.h5");
  CHECK((fixture.router.rule == RoutingRule{2, Scoring::sigmoid, true, 1e-20, 2.5, 2, 1, GroupScore::max}));
  CHECK(differences(fixture.tokens.hidden,
                    Matrix::from_floats(DType::bf16, 2, 3, std::array{1.F, 2.F, 3.F, -1.F, .5F, 0.F})) == "");
  CHECK(fixture.router.weight.floats(3) == std::vector{1.0F, 1.0F, -1.0F});
  CHECK(fixture.router.bias.floats() == std::vector{0.0F, 0.25F, 0.5F, 0.75F});
  CHECK(fixture.router.selection_bias.floats() == std::vector{2.001F, 2.002F, 2.003F, 2.004F});
  CHECK(fixture.origin == Origin::synthetic);
  CHECK(summarize(fixture).layer == "3");
  REQUIRE(fixture.recordings.size() == 1);
  CHECK(fixture.recordings[0].outputs.ids.row<int32_t>(0)[0] == 2);
  CHECK((fixture.recordings[0].outputs.declaration.weights_precision == DType::bf16));
}

TEST_CASE("a seed gives the same synthetic fixture on every machine", "[fixtures]") {
  const auto hash = [](const char* model, uint64_t seed) {
    return summarize(synthesize(find_preset(model), 128, seed)).hash;
  };
  CHECK(hash("gpt-oss-120b", 0) == "011da298498e8e37");
  CHECK(hash("deepseek-v3", 1) == "22f40c45a88e6655");
  CHECK(hash("gpt-oss-120b", 1) != hash("gpt-oss-120b", 0));
  Fixture longer = synthesize(find_preset("gpt-oss-120b"), 200, 0);
  longer.keep_first_tokens(128);
  CHECK(summarize(longer).hash == hash("gpt-oss-120b", 0));
}

TEST_CASE("synthetic states have outlier channels and the margins of real ones", "[fixtures]") {
  constexpr int count = 256;
  const Fixture fixture = synthesize(find_preset("gpt-oss-120b"), count, 0);
  const std::vector<float> x = fixture.tokens.hidden.floats();
  const double rms = std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0) / static_cast<double>(x.size()));
  CHECK(*std::max_element(x.begin(), x.end()) > 20 * rms);
  CHECK(std::count_if(x.begin(), x.end(), [&](float value) { return std::fabs(value) > 8 * rms; }) <= 4 * count);

  Matrix logits(DType::fp32, count, 128);
  kernels::CpuLogits(host_view(fixture.router, fixture.spec())).run(fixture.tokens.hidden.view(), logits.view());
  std::vector<float> margins;
  for (int token = 0; token < count; ++token) {
    const std::span<float> row = logits.row<float>(token);
    std::sort(row.begin(), row.end(), std::greater<>());
    margins.push_back(row[3] - row[4]);
  }
  std::sort(margins.begin(), margins.end());
  CHECK(margins[count / 2] == Approx(0.1).margin(0.05));
}

TEST_CASE("a fixture too large for memory is refused before it is made", "[fixtures]") {
  CHECK_REFUSED(synthesize(find_preset("deepseek-v3"), int64_t{1} << 40, 0), "too many");
  CHECK_REFUSED(synthesize(find_preset("deepseek-v3"), 0, 0), "no tokens");
}

}  // namespace
}  // namespace routerlab::testing
