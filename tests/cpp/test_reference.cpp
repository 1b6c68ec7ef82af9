// The FP64 reference: the formula on cases small enough to work out on paper, and the tolerance of a logit.
#include <functional>
#include <map>

#include "kernels/route/cpu/tensor_core_model.h"
#include "stages/route/judge/reference_logits.h"
#include "stages/route/judge/reference_routing.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/routers.h"

namespace routerlab::testing {
namespace {

void check_route(const Router& router, const std::vector<double>& logits, const std::vector<int32_t>& ids,
                 const std::vector<double>& weights, int32_t token_id = 0) {
  const TokenRouting routing = reference_routing(router, logits, token_id);
  REQUIRE(routing.ids == ids);
  const std::vector<double> got = reference_weights(router, routing.scores, routing.ids);
  for (size_t slot = 0; slot < ids.size(); ++slot) CHECK(got[slot] == Approx(weights[slot]).epsilon(1e-12));
}

std::vector<double> logits_with_sigmoids(std::vector<double> scores) {
  for (double& score : scores) score = std::log(score / (1 - score));
  return scores;
}

TEST_CASE("reference logits keep what fp32 would lose", "[reference]") {
  const Router router{.weight = Matrix::from_floats(DType::bf16, 2, 3, std::array{1.F, 1.F, -1.F, 0.F, 2.F, 0.F}),
                      .bias = row_of({0.5, -4})};
  const ReferenceLogits logits = reference_logits(router, row_of({0x1p30, 3, 0x1p30}, DType::bf16));
  CHECK(logits.values == std::vector{3.5, 2.0});
  CHECK(logits.magnitudes == std::vector{0x1p31F, 10.0F});
  CHECK(logits.finite(0));
  CHECK_FALSE(reference_logits(router, row_of({NAN, 0, 0})).finite(0));
  CHECK_FALSE(reference_logits(router, row_of({3e38F, 0, 3e38F})).finite(0));
}

TEST_CASE("the formula with softmax", "[reference]") {
  const std::vector<double> tenths = {std::log(1), std::log(4), std::log(2), std::log(3)};
  check_route({.rule = {.top_k = 2, .renormalize = false}}, tenths, {1, 3}, {0.4, 0.3});
  check_route({.rule = {.top_k = 2}}, tenths, {1, 3}, {4.0 / 7, 3.0 / 7});
  check_route({.rule = {.top_k = 2, .epsilon = 0.1, .scale = 2}}, tenths, {1, 3}, {1, 0.75});
  check_route({.rule = {.top_k = 2}, .expert_scale = row_of({9, 7, 9, 14})}, tenths, {1, 3}, {4, 6});
  check_route({.rule = {.top_k = 2}}, {5000, 1, 5000, 5000}, {0, 2}, {0.5, 0.5});
}

TEST_CASE("the formula with sqrtsoftplus and a hash table", "[reference]") {
  const std::vector<double> one_two_three = {std::log(std::expm1(1)), std::log(std::expm1(4)), std::log(std::expm1(9))};
  Router router{.rule = {.top_k = 2, .scoring = Scoring::sqrtsoftplus, .scale = 1.5}};
  check_route(router, one_two_three, {2, 1}, {0.9, 0.6});
  router.hash_table = Matrix::from_integers(2, 2, std::array{0, 1, 2, 2});
  check_route(router, one_two_three, {0, 1}, {0.5, 1}, 0);
  check_route(router, one_two_three, {2, 2}, {0.75, 0.75}, 1);
}

TEST_CASE("a selection bias ranks experts and never enters a weight", "[reference]") {
  const Router router{.rule = {.top_k = 2, .scoring = Scoring::sigmoid}, .selection_bias = row_of({0, 0, 1})};
  check_route(router, logits_with_sigmoids({0.6, 0.5, 0.2}), {2, 0}, {0.25, 0.75});
}

TEST_CASE("the formula with groups", "[reference]") {
  const std::vector<double> logits = logits_with_sigmoids({0.9, 0.1, 0.05, 0.6, 0.5, 0.01, 0.4, 0.4, 0.4});
  Router router{.rule = {.top_k = 2, .scoring = Scoring::sigmoid, .renormalize = false, .groups = 3}};
  check_route(router, logits, {3, 4}, {0.6, 0.5});
  router.rule.group_score = GroupScore::max;
  check_route(router, logits, {0, 1}, {0.9, 0.1});
  // Dropped experts are out. Were they set to zero, they would now win.
  router.selection_bias = row_of(std::vector<float>(9, -2));
  check_route(router, logits, {0, 1}, {0.9, 0.1});
  router.rule.top_groups = 2;
  check_route(router, logits, {0, 3}, {0.9, 0.6});
}

using Floats = std::vector<float>;
using Order = std::function<float(const Floats&, const Floats&)>;

Order in_lanes(size_t lanes) {
  return [lanes](const Floats& x, const Floats& w) {
    Floats sums(lanes);
    for (size_t i = 0; i < x.size(); ++i) sums[i % lanes] += x[i] * w[i];
    for (size_t width = lanes / 2; width > 0; width /= 2) {
      for (size_t lane = 0; lane < width; ++lane) sums[lane] += sums[lane + width];
    }
    return sums[0];
  };
}

Order on_tensor_core(decltype(kernels::canonical_dot)* dot, kernels::TensorCore core) {
  return [=](const Floats& x, const Floats& w) {
    return dot(core, DType::bf16, x.data(), w.data(), static_cast<int>(x.size()));
  };
}

const std::map<std::string, Order> honest_orders = {
    {"one Hopper chain", on_tensor_core(kernels::tensor_core_chain, kernels::hopper_tensor_core)},
    {"one Ampere chain", on_tensor_core(kernels::tensor_core_chain, kernels::ampere_tensor_core)},
    {"canonical on Hopper", on_tensor_core(kernels::canonical_dot, kernels::hopper_tensor_core)},
    {"canonical on Ampere", on_tensor_core(kernels::canonical_dot, kernels::ampere_tensor_core)},
    {"sequential fp32", in_lanes(1)},
    {"2 lanes", in_lanes(2)},
    {"32 lanes", in_lanes(32)}};

// Hidden states, from a positive size, a sign, the column and H. Weights are positive, so these set the products'
// signs.
const std::map<std::string, float (*)(float, float, int64_t, int64_t)> patterns = {
    {"mixed signs", [](float size, float sign, int64_t, int64_t) { return sign * size; }},
    {"one sign", [](float size, float, int64_t, int64_t) { return size; }},
    {"an outlier first", [](float size, float sign, int64_t i, int64_t) { return i == 0 ? 3e4F : sign * size; }},
    {"an outlier, then one sign", [](float size, float, int64_t i, int64_t) { return i == 0 ? 3e6F : size; }},
    {"outliers that cancel",
     [](float size, float, int64_t i, int64_t h) { return i == 0       ? 3e4F
                                                          : i == h - 1 ? -3e4F
                                                                       : -size; }},
    {"positive, then negative", [](float size, float, int64_t i, int64_t h) { return 2 * i < h ? size : -size; }},
    {"alternating signs", [](float size, float, int64_t i, int64_t) { return i % 2 == 0 ? size : -size; }},
    {"an outlier, then many small against few large", [](float size, float, int64_t i, int64_t) {
       return i == 0 ? 3e5F : i % 8 == 0 ? -7 * size : size;
     }}};

struct Dots {
  Dots(const std::string& pattern, int64_t columns) {
    Random random(columns);
    const auto size = [&] { return std::fabs(random.bell()) + 0.01F; };
    hidden = matrix_of(DType::bf16, 8, columns, [&](int64_t, int64_t column) {
      const float sign = pick(random, {-1.0F, 1.0F});
      return patterns.at(pattern)(size(), sign, column, columns);
    });
    router.weight = matrix_of(DType::bf16, 8, columns, [&](int64_t, int64_t) { return size() / 32; });
    exact = reference_logits(router, hidden);
  }

  // Each logit's error over its tolerance, rising.
  std::vector<double> shares(const Order& order) const {
    std::vector<double> all;
    for (int64_t i = 0; i < std::ssize(exact.values); ++i) {
      const float logit = order(hidden.floats(i / exact.experts), router.weight.floats(i % exact.experts));
      all.push_back(std::fabs(logit - exact.values[i]) / exact.tolerances[i]);
    }
    std::sort(all.begin(), all.end());
    return all;
  }

  Matrix hidden;
  Router router;
  ReferenceLogits exact;
};

TEST_CASE("honest orders of addition stay within the tolerance", "[reference]") {
  for (const int columns : {1, 7, 100, 1024, 2880, 7168}) {
    for (const auto& [pattern, unused] : patterns) {
      const Dots dots(pattern, columns);
      for (const auto& [name, order] : honest_orders) {
        INFO(name << " at H " << columns << " on " << pattern);
        CHECK(dots.shares(order).back() <= 1);
      }
    }
  }
}

TEST_CASE("the tolerance is too tight for bf16 logits or a dropped column", "[reference]") {
  const Order honest = in_lanes(32);
  const Order rounded = [&](const Floats& x, const Floats& w) { return round_to(DType::bf16, honest(x, w)); };
  const Order short_by_one = [&](const Floats& x, const Floats& w) { return honest({x.begin(), x.end() - 1}, w); };
  for (const int columns : {100, 2880, 7168}) {
    INFO("H " << columns);
    const Dots dots("mixed signs", columns);
    const size_t median = dots.exact.values.size() / 2;
    CHECK(dots.shares(rounded)[median] > 1);
    CHECK(dots.shares(short_by_one)[median] > 1);
  }
}

}  // namespace
}  // namespace routerlab::testing
