// The further options in the CPU's gate, whose source the GPU shares.
#include <map>
#include <set>
#include <utility>

#include "kernels/route/order/score_math.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/routers.h"

namespace routerlab::testing {
namespace {

const std::vector<Logits> every_kind = {Logits::ordinary, Logits::tied, Logits::wide, Logits::underflowing,
                                        Logits::not_finite};

std::vector<int32_t> ids_of(const Routes& routes, int64_t row = 0) {
  return {routes.ids.row<int32_t>(row).begin(), routes.ids.row<int32_t>(row).end()};
}

Matrix integers(int64_t rows, const std::vector<int32_t>& values) {
  return Matrix::from_integers(rows, std::ssize(values) / rows, values);
}

void require_same(const Routes& got, const Routes& wanted) {
  REQUIRE(differences(got.ids, wanted.ids) + differences(got.weights, wanted.weights) == "");
}

TEST_CASE("the soft cap stays within two ULPs of FP64, and within the cap", "[kernels]") {
  for (const float cap : {1e-3F, 1.0F, 30.0F, 1e30F}) {
    double worst = 0;
    for (uint32_t bits = 0; bits < bits_of(INFINITY); bits += 10007) {
      const float y = float_from_bits(bits);
      const double wanted = cap * std::tanh(double{y} / cap);
      const float got = score::capped(y, cap);
      const bool sound = got <= cap && score::capped(-y, cap) == -got;
      worst = std::max(worst, sound ? std::fabs(got - wanted) / ulp_at(DType::fp32, wanted) : INFINITY);
    }
    CHECK(worst < 2);
    CHECK(score::capped(-INFINITY, cap) == -cap);
    CHECK(std::isnan(score::capped(NAN, cap)));
  }
}

TEST_CASE("the further options on rows that trip gates up", "[kernels]") {
  SECTION("logits rank experts that the cap has made equal") {
    const Routes routes = route_on_cpu({.rule = {.top_k = 2, .soft_cap = 1}}, {.logits = row_of({40, 50, 60})});
    CHECK(ids_of(routes) == std::vector{2, 1});
    CHECK(routes.weights.floats() == std::vector{0.5F, 0.5F});
  }
  SECTION("a group's score counts equal values one by one") {
    const Router router{.rule = {.groups = 2, .bias_on_logits = true, .group_best = 3},
                        .selection_bias = row_of({0, 0, 0, 0, 0, 0})};
    CHECK(ids_of(route_on_cpu(router, {.logits = row_of({5, 2, 1, 3, 3, 3})})) == std::vector{3});
  }
  SECTION("a shared expert far above the chosen does not overflow the softmax") {
    const Routes routes = route_on_cpu({.rule = {.top_k = 2, .shared_experts = 1}}, {.logits = row_of({0, 1, 500})});
    CHECK(ids_of(routes) == std::vector{1, 2});
    CHECK(routes.weights.floats() == std::vector{0.0F, 1.0F});
  }
  SECTION("given ids far below the best do not underflow the softmax") {
    const Tokens tokens{.logits = row_of({-500, 0, -500}), .given_ids = integers(1, {2, 0})};
    CHECK(route_on_cpu({.rule = {.top_k = 2}}, tokens).weights.floats() == std::vector{0.5F, 0.5F});
  }
  SECTION("the mixer keeps logits of zero, whose distance is 0 / 0") {
    const Router router{.rule = {.top_k = 2, .renormalize = false, .mixer_threshold = 0.02}};
    const Routes routes = route_on_cpu(router, {.logits = row_of({-1, 0, 0})});
    CHECK(ids_of(routes) == std::vector{1, 2});
    CHECK(routes.weights.floats() == std::vector{0.5F, 1.0F});
  }
  SECTION("an image token is ranked, where others take the hash table") {
    const Router router{.rule = {.image_token_first = 1, .image_token_last = 2},
                        .hash_table = integers(2, {0, 0}),
                        .image_bias = row_of({0, 0, 1})};
    for (const auto& [word, expert] : {std::pair{0, 0}, {1, 2}, {2, 2}, {3, no_expert}}) {
      CHECK(ids_of(route_on_cpu(router, {.logits = row_of({0, 1, 0}), .token_ids = integers(1, {word})})) ==
            std::vector{expert});
    }
  }
  SECTION("a floor on the sum hides no NaN") {
    const Router router{.rule = {.top_k = 2, .scoring = Scoring::sigmoid, .sum_floor = 2}};
    CHECK(route_on_cpu(router, {.logits = row_of({0, 0})}).weights.floats() == std::vector{0.25F, 0.25F});
    CHECK(std::isnan(route_on_cpu(router, {.logits = row_of({0, NAN})}).weights.floats()[0]));
  }
  SECTION("a given id that is no expert, or an expert with no replica, leaves the token unrouted") {
    const Router router{.rule = {.top_k = 2}, .replicas = integers(3, {7, 8, -1, -1, 5, -1})};
    for (const int32_t bad : {-1, 1, 3, INT32_MAX, INT32_MIN}) {
      const Routes routes = route_on_cpu(router, {.logits = row_of({1, 2, 3}), .given_ids = integers(1, {0, bad})});
      CHECK(ids_of(routes) == std::vector{no_expert, no_expert});
      CHECK(routes.weights.floats() == std::vector{0.0F, 0.0F});
    }
    CHECK(ids_of(route_on_cpu(router, {.logits = row_of({2, 1, 3})})) == std::vector{5, 7});
  }
}

TEST_CASE("any row gets different experts, within the groups' limits, and the shared ones last", "[kernels]") {
  Random random(1);
  for (int i = 0; i < 40 * further_options; ++i) {
    RouterSpec spec = random_extended_spec(random, i % further_options, 64);
    spec.has_selection_bias |= spec.has_image_bias;
    spec.vocabulary = spec.replicas = 0;
    spec.has_given_ids = false;
    INFO(describe_shape(spec) << "; " << describe_rule(spec));
    const RoutingRule& rule = spec.rule;
    const int ranked = spec.experts - rule.shared_experts;
    const GateCase given = gate_case(spec, DType::fp32, 5, every_kind, random);
    const Routes routes = route_on_cpu(given.router, given.tokens);
    for (int64_t row = 0; row < 5; ++row) {
      const std::vector<int32_t> ids = ids_of(routes, row);
      bool right = std::ssize(std::set(ids.begin(), ids.end())) == rule.top_k;
      std::map<int, int> taken;
      for (int slot = 0; slot < rule.top_k; ++slot) {
        if (slot >= rule.top_k - rule.shared_experts) {
          right &= ids[slot] == spec.experts - (rule.top_k - slot);
        } else {
          const int count = ++taken[ids[slot] / (ranked / rule.groups)];
          right &= ids[slot] >= 0 && ids[slot] < ranked && (rule.group_quota == 0 || count <= rule.group_quota);
        }
      }
      REQUIRE((right && std::ssize(taken) <= rule.top_groups));
    }
  }
}

TEST_CASE("a replay of a token's own ids gives its own weights, and replicas change only the ids", "[kernels]") {
  Random random(2);
  for (int i = 0; i < 20 * further_options; ++i) {
    RouterSpec spec =
        i % 2 == 0 ? random_gate_spec(random, 64) : random_extended_spec(random, i / 2 % further_options, 64);
    spec.replicas = 2;
    spec.has_given_ids = false;
    INFO(describe_shape(spec) << "; " << describe_rule(spec));
    GateCase given = gate_case(spec, float_types[i % 3], 5, every_kind, random);
    const Matrix replicas = std::exchange(given.router.replicas, {});
    const Routes live = route_on_cpu(given.router, given.tokens);
    if (spec.rule.mixer_threshold == 0) {
      Tokens replay = given.tokens;
      replay.given_ids = live.ids;
      require_same(route_on_cpu(given.router, replay), live);
    }
    std::vector<int32_t> physical;
    for (int64_t row = 0; row < 5; ++row) {
      for (const int32_t id : ids_of(live, row)) physical.push_back(replicas.row<int32_t>(id)[0]);
    }
    given.router.replicas = replicas;
    require_same(route_on_cpu(given.router, given.tokens), {integers(5, physical), live.weights});
  }
}

}  // namespace
}  // namespace routerlab::testing
