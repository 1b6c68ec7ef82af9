// The arithmetic that host and device share, the CPU's kernels, and the model of a tensor core.
#include <numeric>
#include <set>

#include "fixtures/synthesize.h"
#include "kernels/route/cpu/tensor_core_model.h"
#include "kernels/route/order/score_math.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/routers.h"

namespace routerlab::testing {
namespace {

// Over every 1,009th float from 0 to `end`.
template <class Exact>
double worst_ulps(float (*function)(float), Exact exact, float end) {
  double worst = 0;
  for (uint32_t bits = 0; bits <= bits_of(std::fabs(end)); bits += 1009) {
    const float x = std::copysign(float_from_bits(bits), end);
    const double wanted = exact(double{x});
    const double ulps = std::fabs(function(x) - wanted) / ulp_at(DType::fp32, wanted);
    if (std::isnan(ulps)) return INFINITY;
    worst = std::max(worst, ulps);
  }
  return worst;
}

TEST_CASE("score functions stay within a few ULPs of FP64, down through the subnormals", "[kernels]") {
  const auto exp = [](double x) { return std::exp(x); };
  const auto sigmoid = [](double z) { return 1 / (1 + std::exp(-z)); };
  const auto sqrt_softplus = [](double z) { return std::sqrt(std::log1p(std::exp(z))); };
  CHECK(worst_ulps(score::exp_nonpositive, exp, -300) < 1.5);
  for (const float end : {-300.0F, 300.0F}) {
    CHECK(worst_ulps(score::sigmoid, sigmoid, end) < 3);
    CHECK(worst_ulps(score::sqrt_softplus, sqrt_softplus, end) < 3);
  }
}

TEST_CASE("score functions at the ends of their range", "[kernels]") {
  CHECK(score::exp_nonpositive(0) == 1);
  CHECK(score::exp_nonpositive(-INFINITY) == 0);
  CHECK(score::sigmoid(INFINITY) == 1);
  CHECK(score::sigmoid(-INFINITY) == 0);
  CHECK(score::sqrt_softplus(0x1p100F) == 0x1p50F);
  CHECK(score::sqrt_softplus(-INFINITY) == 0);
  for (const auto function : {score::exp_nonpositive, score::sigmoid, score::sqrt_softplus}) {
    CHECK(std::isnan(function(NAN)));
  }
}

TEST_CASE("keys sort as their floats do, above NaN", "[kernels]") {
  uint32_t below = score::key_of(NAN);
  CHECK(below > score::no_key);
  CHECK(score::key_of(-NAN) == below);
  for (const float value : {-INFINITY, -3e38F, -1.0F, -1e-45F, 0.0F, 1e-45F, 1.0F, 3e38F, INFINITY}) {
    CHECK(score::key_of(value) > below);
    below = score::key_of(value);
    CHECK(score::value_of(below) == value);
  }
  CHECK(score::key_of(-0.0F) == score::key_of(0.0F));
}

TEST_CASE("the tensor-core model cuts where the hardware does", "[kernels]") {
  using kernels::ampere_tensor_core;
  using kernels::hopper_tensor_core;
  const auto chain = [](kernels::TensorCore core, const std::vector<float>& x) {
    const std::vector<float> ones(x.size(), 1);
    return kernels::tensor_core_chain(core, DType::bf16, x.data(), ones.data(), static_cast<int>(x.size()));
  };
  // Terms below the last kept bit vanish, even where the large ones cancel.
  CHECK(chain(hopper_tensor_core, {1, -1, 0x1p-25F}) == 0x1p-25F);
  CHECK(chain(hopper_tensor_core, {1, -1, 0x1p-26F}) == 0);
  CHECK(chain(ampere_tensor_core, {1, -1, 0x1p-24F}) == 0x1p-24F);
  CHECK(chain(ampere_tensor_core, {1, -1, 0x1p-25F}) == 0);
  // The sum is cut toward zero. To nearest, these would move by one ULP.
  CHECK(chain(hopper_tensor_core, {1, 0x1p-24F, 0x1p-25F}) == 1);
  CHECK(chain(hopper_tensor_core, {-1, -0x1p-24F, -0x1p-25F}) == -1);
}

TEST_CASE("the canonical order starts each slice from zero", "[kernels]") {
  std::vector<float> x(256, 0x1p-26F);
  const std::vector<float> ones(x.size(), 1);
  x[0] = 1;
  CHECK(kernels::tensor_core_chain(kernels::hopper_tensor_core, DType::bf16, x.data(), ones.data(), 256) == 1);
  CHECK(kernels::canonical_dot(kernels::hopper_tensor_core, DType::bf16, x.data(), ones.data(), 256) == 1 + 0x1p-19F);
}

TEST_CASE("CPU logits are exact on small whole numbers", "[kernels]") {
  Random random(1);
  const auto whole = [&](int64_t, int64_t) { return static_cast<float>(random.below(9) - 4); };
  for (const int hidden : {1, 15, 16, 100}) {
    for (const DType dtype : float_types) {
      const Router router{.weight = matrix_of(dtype, 7, hidden, whole), .bias = matrix_of(dtype, 1, 7, whole)};
      const Tokens tokens{.hidden = matrix_of(dtype, 37, hidden, whole)};
      const Matrix wanted = matrix_of(DType::fp32, 37, 7, [&](int64_t token, int64_t expert) {
        const std::vector<float> x = tokens.hidden.floats(token);
        return std::inner_product(x.begin(), x.end(), router.weight.floats(expert).begin(),
                                  router.bias.floats()[expert]);
      });
      const Matrix logits(DType::fp32, 37, 7);
      kernels::CpuLogits(host_view(router, spec_of(router, tokens))).run(tokens.hidden.view(), logits.view());
      CHECK(differences(logits, wanted) == "");
    }
  }
}

TEST_CASE("CPU kernels give a token the same bits in any batch", "[kernels]") {
  constexpr int64_t count = 150;  // enough for both kernels to use threads
  Preset preset = find_preset("deepseek-v3");
  preset.spec.hidden = 1000;
  const Fixture fixture = synthesize(preset, count, 1);
  const RouterView router = host_view(fixture.router, fixture.spec());
  const kernels::CpuLogits kernel(router);
  const auto run_in_batches = [&](int64_t size) {
    std::array outputs = {Matrix(DType::fp32, count, 256), Matrix(DType::int32, count, 8),
                          Matrix(DType::fp32, count, 8)};
    for (int64_t first = 0; first < count; first += size) {
      const auto rows = [&](const Matrix& all) { return all.view().slice(first, std::min(size, count - first)); };
      kernel.run(rows(fixture.tokens.hidden), rows(outputs[0]));
      kernels::cpu_gate(router, rows(outputs[0]), {}, rows(outputs[1]), rows(outputs[2]));
    }
    return outputs;
  };
  const auto whole = run_in_batches(count);
  for (const int64_t size : {1, 3, 4, 33}) {
    const auto batched = run_in_batches(size);
    for (size_t i = 0; i < whole.size(); ++i) CHECK(differences(batched[i], whole[i]) == "");
  }
}

TEST_CASE("the CPU's gate on rows that trip gates up", "[kernels]") {
  const auto ids_of = [](const Routes& routes) {
    return std::vector<int32_t>(routes.ids.row<int32_t>(0).begin(), routes.ids.row<int32_t>(0).end());
  };
  SECTION("a tie goes to the lower id") {
    const Routes routes = route_on_cpu({.rule = {.top_k = 2}}, {.logits = row_of({0, 3, 3, 3})});
    CHECK(ids_of(routes) == std::vector{1, 2});
    CHECK(routes.weights.floats() == std::vector{0.5F, 0.5F});
  }
  SECTION("logits rank experts whose sigmoids are both 1") {
    CHECK(ids_of(route_on_cpu({.rule = {.scoring = Scoring::sigmoid}}, {.logits = row_of({18, 19})})) ==
          std::vector{1});
  }
  SECTION("scores that all underflow give zeros") {
    const Router router{.rule = {.top_k = 2, .scoring = Scoring::sigmoid}};
    CHECK(route_on_cpu(router, {.logits = row_of({-200, -300})}).weights.floats() == std::vector{0.0F, 0.0F});
  }
  SECTION("a dropped group stays out when the kept one ranks below zero") {
    const Router router{.rule = {.top_k = 2, .groups = 2}, .selection_bias = row_of({-9, -9, -5, -4})};
    CHECK(ids_of(route_on_cpu(router, {.logits = row_of({0, 0, 0, 0})})) == std::vector{3, 2});
  }
  SECTION("padding gets no expert") {
    Tokens tokens{.logits = row_of({1, 2}), .is_padding = Matrix(DType::uint8, 1, 1)};
    tokens.is_padding.row<uint8_t>(0)[0] = 1;
    CHECK(ids_of(route_on_cpu({}, tokens)) == std::vector{no_expert});
  }
  SECTION("NaN and infinities still give k different experts") {
    Random random(1);
    for (int i = 0; i < 200; ++i) {
      RouterSpec spec = random_gate_spec(random, 64);
      spec.vocabulary = 0;
      const GateCase given = gate_case(spec, DType::fp32, 1, {Logits::not_finite}, random);
      const std::vector<int32_t> ids = ids_of(route_on_cpu(given.router, given.tokens));
      const std::set<int32_t> distinct(ids.begin(), ids.end());
      REQUIRE((distinct.size() == ids.size() && *distinct.begin() >= 0 && *distinct.rbegin() < spec.experts));
    }
  }
}

}  // namespace
}  // namespace routerlab::testing
