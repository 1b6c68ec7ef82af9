// Verdicts on routing and weights: honest gates pass, near-ties pass, and anything else fails.
#include "fixtures/synthesize.h"
#include "stages/route/diagnosis/missing_declaration.h"
#include "stages/route/judge/judge.h"
#include "tests/cpp/catch.h"
#include "tests/cpp/routers.h"

namespace routerlab::testing {
namespace {

std::string messages(const RouteJudgement& judgement) {
  std::string text;
  for (const Failure& failure : judgement.failures) text += failure.message + "\n";
  return text;
}

RouteJudgement judge_gate(const GateCase& given, const Outputs& outputs) {
  return judge({given.router, given.tokens, exact_logits(given.tokens.logits)}, outputs);
}

Outputs cpu_outputs(const GateCase& given) {
  const Routes routes = route_on_cpu(given.router, given.tokens);
  return {.ids = routes.ids, .weights = routes.weights};
}

TEST_CASE("the CPU's gate passes for random rules", "[judge]") {
  Random random(1);
  for (int i = 0; i < 600; ++i) {
    const GateCase given = gate_case(
        random_gate_spec(random, i % 4 == 0 ? max_experts : 64), float_types[i % 3], 12,
        {Logits::ordinary, Logits::tied, Logits::wide, Logits::underflowing, Logits::one_lane, Logits::not_finite},
        random);
    INFO("case " << i << ": " << describe_shape(given.spec()) << "; " << describe_rule(given.spec()));
    const RouteJudgement judgement = judge_gate(given, cpu_outputs(given));
    CHECK(messages(judgement) == "");
    CHECK(judgement.routing.tokens >= 10);
  }
}

TEST_CASE("a weight that is off by a thousandth, or the worst expert, fails for random rules", "[judge]") {
  Random random(2);
  for (int i = 0; i < 300; ++i) {
    RouterSpec spec = random_gate_spec(random, 64);
    spec.has_selection_bias = false;
    const GateCase given = gate_case(spec, DType::fp32, 1, {Logits::ordinary}, random);
    INFO("case " << i << ": " << describe_shape(given.spec()) << "; " << describe_rule(given.spec()));
    Outputs outputs = cpu_outputs(given);
    outputs.weights.row<float>(0)[random.below(spec.rule.top_k)] *= 1.001F;
    CHECK(judge_gate(given, outputs).faults[checks::weights] == 1);

    const std::vector<float> logits = given.tokens.logits.floats();
    const auto worst = static_cast<int32_t>(std::min_element(logits.begin(), logits.end()) - logits.begin());
    const std::span<int32_t> ids = outputs.ids.row<int32_t>(0);
    if (std::count(ids.begin(), ids.end(), worst) > 0) continue;
    ids[0] = worst;
    CHECK(judge_gate(given, outputs).routing.faults == 1);
  }
}

TEST_CASE("routing from bf16 logits gives near-ties if declared, and faults if not", "[judge]") {
  for (const char* model : {"gpt-oss-120b", "deepseek-v2", "deepseek-v3"}) {
    INFO(model);
    Preset preset = find_preset(model);
    preset.spec.hidden = 128;
    const Fixture fixture = synthesize(preset, 512, 1);
    const ReferenceLogits exact = reference_logits(fixture.router, fixture.tokens.hidden);
    const Truth truth{fixture.router, fixture.tokens, exact};
    const Outputs outputs = cpu_outputs({fixture.router, {.logits = exact.as_fp32().converted(DType::bf16)}});
    const RouteJudgement declared = judge(truth, outputs, {.logits_precision = DType::bf16});
    CHECK(messages(declared) == "");
    CHECK(declared.routing.near_ties > 0);
    CHECK(declared.routing.max_near_tie_margin < 0.04);
    CHECK(judge(truth, outputs).routing.faults > 0);
    CHECK_THAT(missing_declaration(truth, outputs, true), ContainsSubstring("bf16"));
  }
}

// What becomes of one token's choice of experts, when its logits are declared to be rounded to bf16.
std::string verdict(const Router& router, const std::vector<float>& logits, const std::vector<int32_t>& ids) {
  const Outputs outputs{.ids = Matrix::from_integers(1, std::ssize(ids), ids),
                        .declaration = {.logits_precision = DType::bf16, .scores_precision = DType::fp32}};
  const RoutingAgreement routing = judge_gate({router, {.logits = row_of(logits)}}, outputs).routing;
  return routing.same == 1 ? "same" : routing.near_ties == 1 ? "near-tie" : "fault";
}

TEST_CASE("only a flip that the declared precision can cause is a near-tie", "[judge]") {
  const Router router{.rule = {.top_k = 2}};
  const std::vector<float> logits = {3, 1.002F, 1.001F, 0.99F};
  CHECK(verdict(router, logits, {1, 0}) == "same");
  CHECK(verdict(router, logits, {0, 2}) == "near-tie");
  CHECK(verdict(router, logits, {0, 3}) == "fault");
  CHECK(verdict(router, logits, {1, 2}) == "fault");  // a near-tie at the cut does not excuse losing the best
  CHECK(verdict(router, logits, {0, 0}) == "fault");
}

TEST_CASE("scores that fp32 cannot tell apart are a near-tie", "[judge]") {
  const Router router{.rule = {.scoring = Scoring::sigmoid}};
  CHECK(verdict(router, {17, 18, 8}, {0}) == "near-tie");
  CHECK(verdict(router, {17, 18, 8}, {2}) == "fault");
}

TEST_CASE("a near-tie between groups admits the other group's own best, and no mixture", "[judge]") {
  const Router router{.rule = {.top_k = 2, .scoring = Scoring::sigmoid, .groups = 3, .group_score = GroupScore::max}};
  const std::vector<float> logits = {1.002F, 0.5F, -3, 1.001F, -1, -2, 0.9F, 0.9F, 0.9F};
  CHECK(verdict(router, logits, {0, 1}) == "same");
  CHECK(verdict(router, logits, {3, 4}) == "near-tie");
  CHECK(verdict(router, logits, {3, 5}) == "fault");
  CHECK(verdict(router, logits, {0, 3}) == "fault");  // what a gate that forgot the groups would choose
  CHECK(verdict(router, logits, {6, 7}) == "fault");
}

TEST_CASE("a near-tie between groups can lose an expert without bringing one in", "[judge]") {
  const Router router{
      .rule = {.top_k = 2, .scoring = Scoring::sigmoid, .renormalize = false, .groups = 3, .top_groups = 2}};
  // The last two groups each sum to about 1, and only the first of them has a strong member.
  CHECK(verdict(router, {3, 1, 2.001F, -2, 0, 0}, {0, 2}) == "same");
  CHECK(verdict(router, {3, 1, 2.001F, -2, 0, 0}, {0, 1}) == "near-tie");
  CHECK(verdict(router, {3, 1, 2.1F, -2, 0, 0}, {0, 1}) == "fault");
}

TEST_CASE("ids must follow from the logits that a tier returned", "[judge]") {
  // Large terms cancel, so the tolerance covers the gap between the two logits.
  const Router router{.weight = Matrix::from_floats(DType::fp32, 2, 3, std::array{1.F, 1.F, 1.F, 1.F, 1.F, 0.F})};
  const Tokens tokens{.hidden = row_of({0x1p20, -0x1p20, 0.01F})};
  const ReferenceLogits exact = reference_logits(router, tokens.hidden);
  Outputs outputs{.ids = Matrix::from_integers(1, 1, std::array{1})};
  CHECK(judge({router, tokens, exact}, outputs).routing.near_ties == 1);
  outputs.logits = exact.as_fp32();
  CHECK_THAT(messages(judge({router, tokens, exact}, outputs)), ContainsSubstring("its own logits"));
}

TEST_CASE("weights are held to a relative bound, however small", "[judge]") {
  const GateCase given{{.rule = {.scoring = Scoring::sigmoid, .renormalize = false}}, {.logits = row_of({-20, -30})}};
  Outputs outputs = cpu_outputs(given);
  outputs.weights = row_of({0});  // what 0.5 + 0.5 tanh(z / 2) gives
  CHECK(judge_gate(given, outputs).faults[checks::weights] == 1);
  outputs.declaration.tanh_sigmoid = true;
  CHECK(messages(judge_gate(given, outputs)) == "");
  outputs.weights = row_of({NAN});
  CHECK(judge_gate(given, outputs).faults[checks::weights] == 1);
}

}  // namespace
}  // namespace routerlab::testing
