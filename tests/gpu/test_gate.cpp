// The gate against cpu_gate, bit for bit.
#include "core/model/presets.h"
#include "kernels/route/gate/gate.h"
#include "tests/cpp/catch.h"
#include "tests/gpu/device.h"
#include "tests/gpu/rough_errors.h"

namespace routerlab::testing {
namespace {

const std::vector<Logits> every_kind = {Logits::ordinary,     Logits::tied,     Logits::wide,      Logits::ordinary,
                                        Logits::underflowing, Logits::one_lane, Logits::not_finite};

// Adds whole rows of one awkward value, ids that are out of range, and sometimes padding or a missing replica.
GateCase awkward_case(const RouterSpec& spec, DType dtype, int64_t rows, Random& random) {
  GateCase made = gate_case(spec, dtype, rows, every_kind, random);
  Tokens& tokens = made.tokens;
  int64_t row = 7;
  for (const float value : {NAN, -INFINITY, INFINITY, 0.0F, -200.0F}) {
    for (int expert = 0; row < rows && expert < spec.experts; ++expert) {
      write_element(tokens.logits.view(), row, expert, value);
    }
    ++row;
  }
  if (spec.hashed() && rows > 4) {
    tokens.token_ids.row<int32_t>(3)[0] = -1;
    tokens.token_ids.row<int32_t>(4)[0] = spec.vocabulary;
  }
  if (spec.has_given_ids && rows > 6) {
    tokens.given_ids.row<int32_t>(5)[0] = pick(random, {-1, INT32_MIN});
    tokens.given_ids.row<int32_t>(6).back() = pick(random, {spec.experts, INT32_MAX});
  }
  if (spec.replicas > 0 && random.below(3) == 0) made.router.replicas.row<int32_t>(random.below(spec.experts))[0] = -1;
  if (random.below(3) == 0) {
    tokens.is_padding = Matrix(DType::uint8, rows, 1);
    for (row = 0; row < rows; ++row) tokens.is_padding.row<uint8_t>(row)[0] = random.below(5) == 0 ? 1 : 0;
  }
  return made;
}

Routes route_on_gpu(const GateCase& given, Layout layout, bool pdl) {
  const RouterSpec spec = given.spec();
  const DeviceRouter router(given.router, spec);
  const DeviceMatrix logits(given.tokens.logits, layout);
  const DeviceMatrix token_ids(given.tokens.token_ids);
  const DeviceMatrix is_padding(given.tokens.is_padding);
  const DeviceMatrix given_ids(given.tokens.given_ids);
  const TokenInputs inputs{token_ids.data<int32_t>(), is_padding.data<uint8_t>(), given_ids.data<int32_t>()};
  const DeviceMatrix ids(DType::int32, logits.view().rows, spec.rule.top_k, layout);
  const DeviceMatrix weights(DType::fp32, logits.view().rows, spec.rule.top_k, {2 * layout.row_gap, 0});
  CUDA_OK(kernels::gate(router.view, logits.view(), inputs, ids.view(), weights.view(), {.pdl = pdl}));
  return {ids.download(), weights.download()};
}

// In each row about 20 experts lead, with scores and biases that add up to almost the same, by 1e-2 down to nothing.
GateCase close_case(const RouterSpec& spec, int64_t rows, Random& random) {
  GateCase made = gate_case(spec, DType::fp32, rows, {Logits::ordinary}, random);
  const float mean = pick(random, {0.0F, 7.0F, -30.0F});
  made.router.selection_bias =
      matrix_of(DType::fp32, 1, spec.experts, [&](int64_t, int64_t) { return mean + 0.1F * random.uniform(); });
  const std::vector<float> biases = made.router.selection_bias.floats();
  made.tokens.logits = matrix_of(DType::fp32, rows, spec.experts, [&](int64_t row, int64_t expert) {
    const double lead = 0.8 + std::ldexp(random.uniform(), -7 - static_cast<int>(row % 20));
    const double score =
        (random.below(spec.experts) < 20 ? lead : 0.2 + 0.4 * random.uniform()) + mean - biases[expert];
    return static_cast<float>(
        std::log(spec.rule.scoring == Scoring::sigmoid ? score / (1 - score) : std::expm1(score * score)));
  });
  return made;
}

void require_bits_of_cpu(const GateCase& given, Random& random) {
  const Layout layout{pick(random, {0, 0, 1, 5}), pick(random, {0, 1})};
  const bool pdl = random.below(2) == 0;
  INFO(describe_shape(given.spec()) << "; " << describe_rule(given.spec()) << "; M " << given.tokens.count()
                                    << ", row gap " << layout.row_gap << ", shift " << layout.shift << ", PDL " << pdl);
  Routes got;
  REQUIRE_NOTHROW(got = route_on_gpu(given, layout, pdl));
  const Routes wanted = route_on_cpu(given.router, given.tokens);
  REQUIRE(differences(got.ids, wanted.ids) == "");
  REQUIRE(differences(got.weights, wanted.weights) == "");
}

void require_bits_of_cpu(const RouterSpec& spec, DType dtype, int64_t rows, Random& random) {
  INFO("rows 7-11 are all NaN, -inf, inf, 0 and -200; the others follow every_kind");
  require_bits_of_cpu(awkward_case(spec, dtype, rows, random), random);
}

// Enough rows that a warp takes a token where a block would at small M.
int64_t many_rows(const RouterSpec& spec) {
  return 32 * kernels::device_traits().multiprocessors / std::min(5, (spec.experts + 31) / 32) + 3;
}

TEST_CASE("gate gives the CPU's bits for every preset", "[gate]") {
  for (const Preset& preset : presets()) {
    DYNAMIC_SECTION(preset.name) {
      Random random(preset.spec.hidden);
      RouterSpec spec = preset.spec;
      spec.vocabulary = std::min(spec.vocabulary, 1000);
      for (const DType dtype : float_types) {
        for (const int64_t rows : {int64_t{0}, int64_t{1}, int64_t{29}, many_rows(spec)}) {
          require_bits_of_cpu(spec, dtype, rows, random);
        }
      }
      const int64_t several_for_each_warp = 65 * kernels::device_traits().multiprocessors;
      require_bits_of_cpu(spec, pick(random, {DType::fp32, DType::bf16}), several_for_each_warp, random);
    }
  }
}

TEST_CASE("rough scores are within their bounds for every float", "[gate]") {
  for (const Scoring scoring : {Scoring::sigmoid, Scoring::sqrtsoftplus}) {
    const DeviceMatrix largest(DType::fp32, 1, 1, {}, 0);
    CUDA_OK(measure_rough_error(scoring, largest.view().row<float>(0)));
    const float share = largest.download().floats()[0];
    CHECK(share > 0);
    CHECK(share <= 1);
  }
}

TEST_CASE("gate settles close calls as the CPU does", "[gate]") {
  Random random(4);
  for (const int experts : {65, 160, 256, 384, 512, 896}) {
    for (const Scoring scoring : {Scoring::sigmoid, Scoring::sqrtsoftplus}) {
      for (const int top_k : {1, 6, 8, 12, 16, 24}) {
        const RouterSpec spec{.experts = experts, .rule = {.top_k = top_k, .scoring = scoring}};
        require_bits_of_cpu(close_case(spec, many_rows(spec), random), random);
      }
    }
  }
  for (const GroupScore group_score : {GroupScore::max, GroupScore::top2sum}) {
    for (const int top_k : {2, 8, 8, 8, 9}) {
      RouterSpec spec{.experts = 256, .rule = {.top_k = top_k, .scoring = Scoring::sigmoid}};
      spec.rule.groups = 8;
      spec.rule.top_groups = 4;
      spec.rule.group_score = group_score;
      require_bits_of_cpu(close_case(spec, many_rows(spec), random), random);
    }
  }
}

TEST_CASE("gate screens wide rows that logits rank as the CPU chooses", "[gate]") {
  Random random(5);
  for (const int experts : {161, 256, 385, 512, 896}) {
    for (const int top_k : {1, 10, 12, 13, 24, 25}) {
      const Scoring scoring = pick(random, {Scoring::softmax, Scoring::sigmoid, Scoring::sqrtsoftplus});
      const RouterSpec spec{.experts = experts, .rule = {.top_k = top_k, .scoring = scoring}};
      require_bits_of_cpu(spec, pick(random, {DType::fp32, DType::bf16}), many_rows(spec), random);
    }
  }
}

TEST_CASE("gate gives the CPU's bits for random rules", "[gate]") {
  for (int batch = 0; batch < 12; ++batch) {
    DYNAMIC_SECTION("seed " << batch) {
      Random random(batch);
      for (int i = 0; i < 50; ++i) {
        const RouterSpec spec = random_gate_spec(random);
        require_bits_of_cpu(spec, float_types[i % 3], i % 2 == 0 ? 14 + random.below(40) : many_rows(spec), random);
      }
    }
  }
}

TEST_CASE("gate takes the widest rule, and each side of every width", "[gate]") {
  Random random(1);
  for (const int experts :
       {1, 32, 33, 64, 65, 96, 97, 128, 129, 160, 161, 256, 257, 384, 385, 512, 513, 896, 897, 1024}) {
    for (const Scoring scoring : {Scoring::softmax, Scoring::sigmoid}) {
      for (const bool biased : {false, true}) {
        RouterSpec spec{.experts = experts, .has_selection_bias = biased};
        spec.rule = {.top_k = std::min(experts, max_top_k), .scoring = scoring};
        require_bits_of_cpu(spec, biased ? DType::fp32 : DType::bf16, 21, random);
      }
    }
  }
}

TEST_CASE("gate stays within its buffers", "[gate][small]") {
  Random random(2);
  for (int i = 0; i < 30; ++i) require_bits_of_cpu(random_gate_spec(random), float_types[i % 3], 13, random);
  for (const char* name : {"gpt-oss-120b", "deepseek-v3", "deepseek-v4-pro"}) {
    const RouterSpec& spec = find_preset(name).spec;
    require_bits_of_cpu(spec, DType::fp32, many_rows(spec), random);
  }
}

TEST_CASE("gate takes more groups than a warp has lanes", "[gate][options][small]") {
  Random random(3);
  for (const int groups : {33, 64, 512}) {
    const RouterSpec spec{.experts = 2 * groups, .rule = {.top_k = 7, .groups = groups, .top_groups = 5}};
    require_bits_of_cpu(spec, DType::fp32, 21, random);
  }
}

TEST_CASE("gate gives the CPU's bits for each further option, alone and with others", "[gate][options]") {
  for (int option = 0; option < further_options; ++option) {
    DYNAMIC_SECTION("option " << option) {
      Random random(option);
      for (int i = 0; i < 30; ++i) {
        const RouterSpec spec = random_extended_spec(random, option);
        require_bits_of_cpu(spec, float_types[i % 3], i % 10 == 0 ? many_rows(spec) : 14 + random.below(40), random);
      }
    }
  }
}

TEST_CASE("gate stays within its buffers under the further options", "[gate][options][small]") {
  Random random(5);
  for (int i = 0; i < 2 * further_options; ++i) {
    require_bits_of_cpu(random_extended_spec(random, i % further_options), float_types[i % 3], 13, random);
  }
}

}  // namespace
}  // namespace routerlab::testing
