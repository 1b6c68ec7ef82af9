// The formula's further options: the reference on paper, the verdicts under random rules, and the fixture's file.
#include <functional>

#include "core/model/options.h"
#include "core/support/files.h"
#include "fixtures/fixture_file.h"
#include "fixtures/synthesize.h"
#include "stages/route/judge/references.h"
#include "stages/route/judge/replicas.h"
#include "stages/route/probes/inputs.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/routers.h"

namespace routerlab::testing {
namespace {

constexpr Scoring sigmoid = Scoring::sigmoid;

void check_whole_route(const Router& router, const std::vector<double>& logits, const std::vector<int32_t>& ids,
                       const std::vector<double>& weights = {}, int32_t token_id = 0) {
  const TokenRouting routing = reference_routing(router, logits, token_id);
  REQUIRE(routing.ids == ids);
  const std::vector<double> got = reference_weights(router, routing.scores, routing.ids);
  for (size_t slot = 0; slot < weights.size(); ++slot) CHECK(got[slot] == Approx(weights[slot]).epsilon(1e-12));
}

TEST_CASE("each option on paper", "[options]") {
  const double log2 = std::log(2), log3 = std::log(3);
  check_whole_route({.rule = {.scoring = sigmoid, .renormalize = false, .logit_scale = 0.5}}, {0, 2 * log3}, {1},
                    {0.75});
  check_whole_route({.rule = {.top_k = 2, .soft_cap = log2}}, {-500, 500}, {1, 0}, {0.8, 0.2});
  check_whole_route(
      {.rule = {.scoring = sigmoid, .renormalize = false, .bias_on_logits = true}, .selection_bias = row_of({0, 1})},
      {log3, 0}, {0}, {0.75});
  check_whole_route({.rule = {.scoring = sigmoid, .groups = 2, .group_best = 3}}, {3, 3, -9, 1, 1, 2}, {5});
  check_whole_route({.rule = {.top_k = 3, .groups = 2, .top_groups = 2, .group_quota = 2}}, {7, 8, 9, 1, 3, 2},
                    {2, 1, 4});
  check_whole_route({.rule = {.top_k = 2, .scoring = sigmoid, .shared_experts = 1}}, {log3, 0, -log3}, {0, 2},
                    {0.75, 0.25});
  check_whole_route({.rule = {.scoring = sigmoid, .sum_floor = 0.5}}, {-log3}, {0}, {0.5});
  check_whole_route({.rule = {.scoring = sigmoid, .sum_floor = 0.5}}, {log3}, {0}, {1});

  const Router mixer{.rule = {.top_k = 2, .renormalize = false, .mixer_threshold = 0.02}};
  check_whole_route(mixer, {100 - log3, 100, 97, 5}, {1, 0}, {0.75, 1 / (1 + std::exp(log3 - 3))});
  check_whole_route(mixer, {-100, -102.03, -110}, {0, 1}, {1 / (1 + std::exp(-2.03)), 1});

  Router seeing{.rule = {.image_token_first = 1, .image_token_last = 2},
                .selection_bias = row_of({9, 0, 0}),
                .image_bias = row_of({0, 9, 0})};
  for (const int32_t id : {0, 1, 2, 3}) check_whole_route(seeing, {0, 0, 1}, {id == 1 || id == 2 ? 1 : 0}, {}, id);
  seeing.hash_table = Matrix::from_integers(2, 1, std::array{2, 2});
  for (const int32_t id : {0, 1}) check_whole_route(seeing, {0, 0, 1}, {2 - id}, {}, id);
}

TEST_CASE("options that mean nothing are refused", "[options]") {
  const auto check = [](RoutingRule rule) { validate({.hidden = 8, .experts = 8, .rule = rule}); };
  CHECK_REFUSED(check({.logit_scale = 0}), "logit_scale is 0");
  CHECK_REFUSED(check({.soft_cap = NAN}), "soft_cap is nan");
  CHECK_REFUSED(check({.bias_on_logits = true}), "without a selection_bias");
  CHECK_REFUSED(check({.group_best = 3}), "top_groups that is below groups");
  CHECK_REFUSED(check({.groups = 4, .group_best = 3}), "a group has 2 experts");
  CHECK_REFUSED(check({.top_k = 3, .groups = 2, .top_groups = 2, .group_quota = 1}), "raise group_quota");
  CHECK_REFUSED(check({.top_k = 2, .shared_experts = 2}), "top_k counts the shared experts");
  CHECK_REFUSED(check({.top_k = 2, .groups = 2, .shared_experts = 1}), "7 unshared experts");
  CHECK_REFUSED(check({.top_k = 2, .shared_experts = 1, .zero_experts = 1}), "keep one of them");
  CHECK_REFUSED(check({.renormalize = false, .sum_floor = 1}), "without renormalize");
  CHECK_REFUSED(check({.mixer_threshold = 0.02}), "set renormalize to 0");
  CHECK_REFUSED(check({.image_token_last = 4}), "without an image_bias");
}

Outputs cpu_outputs(const Router& router, const Tokens& tokens) {
  const Routes routes = route_on_cpu(router, tokens);
  return {.ids = routes.ids, .weights = routes.weights};
}

std::string first_failure(const RouteJudgement& judgement) {
  return judgement.failures.empty() ? "" : judgement.failures.front().message;
}

TEST_CASE("the CPU's gate passes for random options, and so do near-ties from declared bf16 logits", "[options]") {
  Random random(1);
  int64_t near_ties = 0;
  for (int i = 0; i < 100 * further_options; ++i) {
    const GateCase given = gate_case(
        random_extended_spec(random, i % further_options, i % 17 == 0 ? max_experts : 64), DType::fp32, 12,
        {Logits::ordinary, Logits::tied, Logits::wide, Logits::underflowing, Logits::one_lane, Logits::not_finite},
        random);
    INFO("case " << i << ": " << describe_shape(given.spec()) << "; " << describe_rule(given.spec()));
    const ReferenceLogits exact = exact_logits(given.tokens.logits);
    const Truth truth{given.router, given.tokens, exact};
    CHECK(first_failure(judge(truth, cpu_outputs(given.router, given.tokens))) == "");

    Tokens rounded = given.tokens;
    rounded.logits = rounded.logits.converted(DType::bf16);
    const RouteJudgement coarse = judge(truth, cpu_outputs(given.router, rounded), {.logits_precision = DType::bf16});
    CHECK(first_failure(coarse) == "");
    near_ties += coarse.routing.near_ties;
  }
  CHECK(near_ties > 100);
}

TEST_CASE("under random options, any other expert or a weight that is off by a hundredth fails", "[options]") {
  Random random(2);
  int64_t swaps = 0, swaps_passed = 0;
  for (int i = 0; i < 50 * further_options; ++i) {
    GateCase given =
        gate_case(random_extended_spec(random, i % further_options, 64), DType::fp32, 1, {Logits::ordinary}, random);
    given.router.replicas = {};
    const RouterSpec spec = given.spec();
    INFO("case " << i << ": " << describe_shape(spec) << "; " << describe_rule(spec));
    const ReferenceLogits exact = exact_logits(given.tokens.logits);
    const Truth truth{given.router, given.tokens, exact};
    Outputs outputs = cpu_outputs(given.router, given.tokens);
    const int64_t slot = random.below(spec.rule.top_k);
    outputs.weights.row<float>(0)[slot] *= 1.01F;
    if (routing_margin(given.router, truth.routing(0)) < 1e-3) continue;
    CHECK(judge(truth, outputs).faults[checks::weights] == 1);

    const int32_t right = outputs.ids.row<int32_t>(0)[slot];
    for (int32_t other = 0; other < spec.experts; ++other) {
      outputs.ids.row<int32_t>(0)[slot] = other;
      swaps += other != right ? 1 : 0;
      swaps_passed += other != right && judge(truth, outputs).routing.faults == 0 ? 1 : 0;
    }
  }
  CHECK(swaps > 4000);
  CHECK(swaps_passed == 0);
}

TEST_CASE("any replica is right, and no other id", "[options]") {
  const Router router{.rule = {.top_k = 2}, .replicas = Matrix::from_integers(3, 2, std::array{4, 0, 2, -1, 1, -1})};
  const Tokens tokens{.logits = row_of({3, 2, 1})};
  const auto failure = [&](std::vector<int32_t> ids) {
    const Outputs outputs{.ids = Matrix::from_integers(1, std::ssize(ids), ids),
                          .declaration = {.shared_slots = static_cast<int>(ids.size()) - 2}};
    CHECK((with_written_ids(with_logical_ids(router.replicas, outputs)) == outputs));
    return first_failure(judge({router, tokens, exact_logits(tokens.logits)}, outputs));
  };
  CHECK(failure({4, 2}) == "");
  CHECK(failure({2, 0, 5}) == "");
  CHECK_THAT(failure({2, 0, 3}), ContainsSubstring("holds expert 3 and not 5"));
  CHECK_THAT(failure({0, 1}), ContainsSubstring("it chose expert 2"));
  CHECK_THAT(failure({0, 4}), ContainsSubstring("expert 0 is a duplicate"));
  CHECK_THAT(failure({0, 3}), ContainsSubstring("the id 3, which is no expert's replica"));
}

// Whether the CPU's gate fails any probe of values when it is given the router and tokens that `change` makes.
bool fails_a_probe(const Fixture& fixture, const std::function<void(Router&, Tokens&)>& change) {
  const References ordinary(std::make_shared<const Fixture>(fixture));
  using namespace probes;
  for (const auto inputs : {strong_biases, thresholds, group_edges, negative_values, every_expert, close_logits,
                            close_biases, ties, extreme_logits, non_finite_rows, one_hot, rewritten_router}) {
    for (References& trial : inputs(ordinary)) {
      Router router = trial.fixture().router;
      Tokens tokens = trial.fixture().tokens;
      router.weight = router.bias = tokens.hidden = tokens.is_padding = {};
      tokens.logits = trial.gate_logits();
      change(router, tokens);
      if (!judge(trial.from_gate_logits(DType::fp32), cpu_outputs(router, tokens)).faults.empty()) return true;
    }
  }
  return false;
}

TEST_CASE("the probes pass an honest gate under random options", "[options]") {
  Random random(3);
  for (int i = 0; i < 10 * further_options; ++i) {
    RouterSpec spec = random_extended_spec(random, i % further_options, 32);
    spec.hidden = 64;
    spec.vocabulary += spec.hashed() ? 32 : 0;  // to hold the image tokens
    spec.input_dtype = spec.weight_dtype = pick(random, {DType::bf16, DType::fp16, DType::fp32});
    INFO("case " << i << ": " << describe_shape(spec) << "; " << describe_rule(spec));
    CHECK_FALSE(fails_a_probe(synthesize({"random", spec}, 67, i), [](Router&, Tokens&) {}));
  }
}

TEST_CASE("the probes fail a gate that forgets any one option", "[options]") {
  std::set<std::string> tried;
  for (Preset preset : presets()) {
    preset.spec.hidden = 64;
    for (const std::string& option : options_to_follow(preset.spec)) {
      INFO(preset.name << " without " << option);
      tried.insert(option);
      CHECK(fails_a_probe(synthesize(preset, 67, 0), [&](Router& router, Tokens& tokens) {
        const RoutingRule plain;
        for_each_rule_option([&](const char* name, auto member) {
          if (name == option || (option == "image_bias" && std::string_view(name).starts_with("image")))
            router.rule.*member = plain.*member;
        });
        router.image_bias = router.replicas = tokens.given_ids = {};
      }));
    }
  }
  CHECK(tried.size() == further_options - 1);  // zero_experts changes no route
}

TEST_CASE("options come back from a file, in any range of tokens, and each changes the hash", "[options]") {
  const TemporaryFolder folder;
  Random random(4);
  for (int option = 0; option < further_options; ++option) {
    RouterSpec spec = random_extended_spec(random, option, 16);
    spec.hidden = 5;
    spec.vocabulary = 0;
    INFO(describe_rule(spec));
    const Fixture written = synthesize({"random", spec}, 9, 1);
    write_fixture(written, folder.path() / "a.h5");
    const FixtureFile file(folder.path() / "a.h5");
    CHECK((file.spec() == spec));
    CHECK(file.summary().hash == summarize(written).hash);
    CHECK(summarize(file.read(3, 4)).hash == summarize(synthesize({"random", spec}, 3, 4, 1)).hash);

    std::vector<Fixture> others;
    for_each_rule_option([&]<class Value>(const char*, Value RoutingRule::*member) {
      others.emplace_back(written).router.rule.*member = spec.rule.*member == Value{1} ? Value{0} : Value{1};
    });
    if (spec.has_image_bias) others.emplace_back(written).router.image_bias.bytes()[0] ^= std::byte{1};
    if (spec.replicas > 0) others.emplace_back(written).router.replicas.bytes()[0] ^= std::byte{1};
    if (spec.has_given_ids) others.emplace_back(written).tokens.given_ids.bytes()[0] ^= std::byte{1};
    for (const Fixture& other : others) CHECK(summarize(other).hash != summarize(written).hash);
  }
}

}  // namespace
}  // namespace routerlab::testing
