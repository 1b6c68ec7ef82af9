// cpu-twin against the plain model of a tensor core, and against outputs that scripts/record-twin saved on a GPU.
#include "fixtures/synthesize.h"
#include "kernels/route/cpu/tensor_core_model.h"
#include "kernels/route/cpu/twin.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/extreme_values.h"

namespace routerlab::testing {
namespace {

Matrix twin_of(const Router& router, const Tokens& tokens, DType type = DType::fp32) {
  Matrix logits(type, tokens.count(), router.weight.rows());
  kernels::twin_logits(host_view(router, spec_of(router, tokens)), tokens.hidden.view(), logits.view());
  return logits;
}

Matrix model_of(const Router& router, const Tokens& tokens) {
  const int64_t length = router.weight.columns();
  const std::vector<float> x = tokens.hidden.floats();
  const std::vector<float> w = router.weight.floats();
  const std::vector<float> bias = router.bias ? router.bias.floats() : std::vector<float>(router.weight.rows());
  return matrix_of(DType::fp32, tokens.count(), router.weight.rows(), [&](int64_t token, int64_t expert) {
    return bias[expert] + kernels::canonical_dot(kernels::hopper_tensor_core, router.weight.dtype(), &x[token * length],
                                                 &w[expert * length], static_cast<int>(length));
  });
}

DType input_for(DType weight) { return weight == DType::fp32 ? DType::bf16 : weight; }

TEST_CASE("the twin equals the model across slices, parts and tiles", "[twin]") {
  for (const DType type : float_types) {
    for (const auto& [hidden, experts, rows] :
         {std::array{1, 1, 1}, {100, 35, 67}, {128, 8, 3}, {1030, 9, 5}, {2880, 7, 4}, {65536, 2, 1}}) {
      INFO(name_of(type) << " weights, H " << hidden);
      const RouterSpec spec{.hidden = hidden,
                            .experts = experts,
                            .input_dtype = input_for(type),
                            .weight_dtype = type,
                            .bias_dtype = type,
                            .has_bias = experts % 2 == 1};
      const Fixture fixture = synthesize({"test", spec}, rows, hidden);
      const Matrix wanted = model_of(fixture.router, fixture.tokens);
      for (const DType stored : float_types) {
        CHECK(differences(twin_of(fixture.router, fixture.tokens, stored), wanted.converted(stored)) == "");
      }
    }
  }
}

TEST_CASE("the twin equals the model on subnormals, overflow, infinity and NaN", "[twin]") {
  std::array<int, 5> classes{};
  for (int seed = 0; seed < 30; ++seed) {
    INFO("seed " << seed);
    Random random(seed);
    const DType type = float_types[seed % 3];
    const int hidden = pick(random, {3, 16, 48, 140});
    const Router router{.weight = extreme_matrix(type, 40, hidden, random)};
    const Tokens tokens{.hidden = extreme_matrix(input_for(type), 40, hidden, random)};
    const Matrix logits = twin_of(router, tokens);
    CHECK(differences(logits, model_of(router, tokens)) == "");
    for (const float logit : logits.floats()) {
      ++classes[bits_of(logit) == 0x7FFFFFFFU ? 0
                : std::isinf(logit)           ? 1
                : logit == 0                  ? 2
                : std::isnormal(logit)        ? 3
                                              : 4];
      if (std::isnan(logit) && bits_of(logit) != 0x7FFFFFFFU) FAIL("a NaN is not the GPU's");
    }
  }
  CHECK(*std::min_element(classes.begin(), classes.end()) > 500);
}

void check_against_recording(const Fixture& fixture) {
  const RouterSpec spec = fixture.spec();
  const int64_t tokens = fixture.tokens.count();
  const Matrix logits(DType::fp32, tokens, spec.experts);
  const Routes routes{Matrix(DType::int32, tokens, spec.rule.top_k), Matrix(DType::fp32, tokens, spec.rule.top_k)};
  kernels::twin_route(host_view(fixture.router, spec), fixture.tokens.hidden.view(), {}, logits.view(),
                      routes.ids.view(), routes.weights.view());
  const auto check = [&](const Outputs& gpu) {
    CHECK(differences(logits, gpu.logits) == "");
    CHECK(differences(routes.ids, gpu.ids) == "");
    CHECK(differences(routes.weights, gpu.weights) == "");
    const bool even_nans_agree = logits == gpu.logits && routes.weights == gpu.weights;
    CHECK(even_nans_agree);
  };
  REQUIRE(fixture.recordings.size() == 1);
  REQUIRE(fixture.recordings[0].name == "auto");
  check(fixture.recordings[0].outputs);
  for (const auto& [batch_size, outputs] : fixture.recordings[0].differing) check(outputs);
}

TEST_CASE("the twin gives every bit that auto gave on an H100", "[twin]") {
  for (const char* router : {"bf16", "fp16", "fp32_weights", "fp32"}) {
    for (const char* values : {"", "_extreme"}) {
      INFO(router << values);
      check_against_recording(
          read_fixture(fmt::format("{}/tests/data/twin/{}{}.h5", ROUTERLAB_SOURCE_DIR, router, values)));
    }
  }
}

TEST_CASE("a one-hot token gets a column of fp32 weights from the twin, to the last bit", "[twin]") {
  Random random(1);
  const Router router{.weight = matrix_of(DType::fp32, 9, 150, [&](int64_t, int64_t) { return random.bell(); })};
  const Matrix transposed =
      matrix_of(DType::fp32, 150, 9, [&](int64_t column, int64_t e) { return router.weight.row<float>(e)[column]; });
  for (const DType input : float_types) {
    const Tokens tokens{.hidden =
                            matrix_of(input, 150, 150, [](int64_t a, int64_t b) { return a == b ? 1.0F : 0.0F; })};
    CHECK(differences(twin_of(router, tokens), transposed) == "");
  }
}

TEST_CASE("the twin gates on the logits that it stores, and reads strided rows", "[twin]") {
  Preset preset = find_preset("gpt-oss-120b");
  preset.spec.hidden = 200;
  const Fixture fixture = synthesize(preset, 140, 1);
  const RouterView router = host_view(fixture.router, fixture.spec());
  View even_rows = fixture.tokens.hidden.view();
  even_rows.rows /= 2;
  even_rows.stride *= 2;
  const Matrix all = twin_of(fixture.router, fixture.tokens);
  const Matrix wanted =
      matrix_of(DType::fp32, 70, 128, [&](int64_t row, int64_t expert) { return all.row<float>(2 * row)[expert]; });

  for (const std::optional<DType> stored : {std::optional<DType>(), {DType::fp32}, {DType::bf16}}) {
    const Matrix logits = stored ? Matrix(*stored, 70, 128) : Matrix();
    const Routes routes{Matrix(DType::int32, 70, 4), Matrix(DType::fp32, 70, 4)};
    kernels::twin_route(router, even_rows, {}, logits.view(), routes.ids.view(), routes.weights.view());
    const Matrix rounded = wanted.converted(stored.value_or(DType::fp32));
    const Routes gated = route_on_cpu(fixture.router, {.logits = rounded});
    if (stored) CHECK(differences(logits, rounded) == "");
    CHECK(differences(routes.ids, gated.ids) == "");
    CHECK(differences(routes.weights, gated.weights) == "");
  }
}

}  // namespace
}  // namespace routerlab::testing
