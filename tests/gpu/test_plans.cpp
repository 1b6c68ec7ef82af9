// Every plan gives the bits of the CPU's twin. Tests tagged [small] are quick enough for compute-sanitizer.
#include <set>

#include "tests/cpp/extreme_values.h"
#include "tests/gpu/route_bench.h"

namespace routerlab::testing {
namespace {

constexpr std::array weight_types = {DType::bf16, DType::fp16, DType::fp32};

RouterSpec with_operands(RouterSpec spec, int hidden, DType weight, std::optional<DType> bias) {
  spec.hidden = hidden;
  spec.input_dtype = weight == DType::fp32 ? DType::bf16 : weight;
  spec.weight_dtype = weight;
  spec.bias_dtype = bias.value_or(weight);
  spec.has_bias = bias.has_value();
  return spec;
}

Fixture synthetic(int hidden, int experts, DType weight, int64_t tokens, std::optional<DType> bias) {
  const RouterSpec spec{.experts = experts, .rule = {.top_k = std::min(experts, 4)}};
  return synthesize({"test", with_operands(spec, hidden, weight, bias)}, tokens, hidden + experts);
}

// Holds on any GPU, so that plans cannot pass by being wrong alike.
void check_against_fp64(const Fixture& fixture, const Matrix& logits) {
  const RouterSpec spec = fixture.spec();
  const std::vector<float> bias = spec.has_bias ? fixture.router.bias.floats() : std::vector<float>(spec.experts);
  Random random(1);
  for (int sample = 0; sample < 20; ++sample) {
    const int64_t token = random.below(logits.rows());
    const int64_t expert = random.below(spec.experts);
    const std::vector<float> x = fixture.tokens.hidden.floats(token);
    const std::vector<float> w = fixture.router.weight.floats(expert);
    double exact = bias[expert];
    double magnitude = std::fabs(exact);
    for (size_t i = 0; i < x.size(); ++i) {
      exact += double{x[i]} * w[i];
      magnitude += std::fabs(double{x[i]} * w[i]);
    }
    CHECK(std::fabs(logits.row<float>(token)[expert] - exact) <= 32 * 0x1p-24 * magnitude);
  }
}

TEST_CASE("blocks that take several tiles, or hand one over, give the canonical bits", "[plans][runs]") {
  std::set<int> lengths;
  // With both sizes of H, the last part is empty and the one before it is short or empty too.
  for (const auto& [hidden, experts, type] :
       {std::tuple(4104, 512, DType::bf16), {2184, 384, DType::fp32}, {4104, 202, DType::fp16}}) {
    const Fixture fixture = synthetic(hidden, experts, type, 9001, type);
    const RouteBench bench(fixture);
    const Routed all = bench.expected();
    for (const int64_t rows : {2900, 4700, 9001}) {
      // Without logits they pass through the scratch, behind the sums that are handed over.
      const Wanted wanted{rows == 4700 ? std::nullopt : std::optional(DType::fp32)};
      Routed right = all.rows(0, rows);
      if (!wanted.logits) right.logits = {};
      const DeviceOutputs outputs(bench.router().spec, rows, wanted);
      for (const kernels::Plan& plan : bench.fitting_plans(rows, true)) {
        if (plan.kernel != kernels::PlanKernel::wgmma || plan.tokens == 64 || plan.split != 1) continue;
        INFO("E " << experts << ", M " << rows << ", " << kernels::plan_name(plan));
        lengths.insert(runs_of(plan, kernels::plan_case(fixture.spec(), rows, true), kernels::plan_device()).parts);
        CUDA_OK(kernels::route(bench.router(), bench.buffers(outputs, 0, rows), plan, {}));
        REQUIRE(outputs.take().differences_from(right) == "");
      }
    }
  }
  if (!kernels::plan_device().has_wgmma) WARN("skipped, since only wgmma takes runs");
  if (kernels::plan_device().has_wgmma && kernels::plan_device().multiprocessors == 132) {
    for (const int parts : {6, 7, 8, 9, 16}) CHECK(lengths.contains(parts));
  }
}

// It takes many launches, since without the fence in release_loaded most are still right.
TEST_CASE("no copy overwrites fp32 weights that a warpgroup is still loading", "[plans]") {
  const Fixture fixture = synthetic(3072, 256, DType::fp32, 256, std::nullopt);
  const RouteBench bench(fixture);
  const Routed right = bench.expected({.routes = false});
  const DeviceOutputs outputs(bench.router().spec, 256, {.routes = false});
  for (const kernels::Plan& plan : bench.fitting_plans(256, false)) {
    if (!plan.relays || !plan.splits_terms()) continue;
    for (int launch = 0; launch < 300; ++launch) {
      CUDA_OK(kernels::route(bench.router(), bench.buffers(outputs, 0, 256), plan, {}));
      REQUIRE(outputs.take().differences_from(right) == "");
    }
  }
  if (!kernels::plan_device().has_wgmma) WARN("skipped, since only wgmma copies them");
}

TEST_CASE("every plan gives the canonical bits for any shape", "[plans]") {
  const std::vector<std::pair<int, int>> shapes = {{1, 7},      {8, 1},      {100, 65},   {1000, 1024}, {2176, 40},
                                                   {2880, 128}, {7168, 256}, {8200, 130}, {65536, 7}};
  for (const auto& [hidden, experts] : shapes) {
    for (const DType type : weight_types) {
      DYNAMIC_SECTION("H " << hidden << ", E " << experts << ", " << name_of(type)) {
        const Fixture fixture =
            synthetic(hidden, experts, type, 261, experts == 65 ? std::nullopt : std::optional(type));
        const RouteBench bench(fixture);
        check_against_fp64(fixture, bench.run(0, 261).logits);
        bench.require_from_every_plan({0, 1, 17, 261});
        bench.require_from_every_plan({35}, {.routes = false});
      }
    }
  }
}

TEST_CASE("every plan keeps its bits under any stride and alignment, and rounds once", "[plans]") {
  const std::vector<std::pair<const char*, Layouts>> arrangements = {
      {"aligned gaps", {.hidden = {192, 0}, .weight = {8, 0}, .logits = {3, 0}, .slots = {1, 1}}},
      {"bases on 16 bytes only", {.hidden = {8, 8}, .weight = {0, 8}, .logits = {0, 1}}},
      {"dense", {}},
      {"an odd stride of hidden states", {.hidden = {1, 0}}},
      {"an odd stride of weights", {.weight = {3, 0}}},
      {"shifted hidden states", {.hidden = {0, 1}, .logits = {1, 1}}},
      {"shifted weights", {.weight = {8, 2}}}};
  int index = 0;
  for (const auto& [name, layouts] : arrangements) {
    ++index;
    for (const DType type : weight_types) {
      const DType bias = float_types[index++ % 3];
      DYNAMIC_SECTION(name_of(type) << ", " << name_of(bias) << " bias, " << name) {
        const Fixture fixture = synthetic(1000, 66, type, 35, bias);
        const RouteBench bench(fixture, layouts);
        for (const DType logits : float_types) bench.require_from_every_plan({35}, {logits});
      }
    }
  }
}

// With padding, a row of NaN and a row of ties.
Fixture awkward_fixture(const RouterSpec& spec, int hidden, DType type, int64_t rows, Random& random) {
  const GateCase gate = gate_case(spec, DType::fp32, rows, {Logits::ordinary}, random);
  Fixture fixture = synthetic(hidden, spec.experts, type, rows, std::nullopt);
  const Matrix weight = fixture.router.weight;
  fixture.router = gate.router;
  fixture.router.weight = weight;
  fixture.tokens.token_ids = gate.tokens.token_ids;
  fixture.tokens.given_ids = gate.tokens.given_ids;
  fixture.tokens.is_padding = Matrix(DType::uint8, rows, 1);
  for (int64_t row = 0; row < rows; ++row) fixture.tokens.is_padding.row<uint8_t>(row)[0] = row % 9 == 4 ? 1 : 0;
  write_element(fixture.tokens.hidden.view(), 2, 100, NAN);
  for (int column = 0; column < hidden; ++column) write_element(fixture.tokens.hidden.view(), 3, column, 0);
  return fixture;
}

TEST_CASE("every plan gates any rule, with padding, ties and NaN, and without logits", "[plans]") {
  for (int seed = 0; seed < std::ssize(presets()) + 25; ++seed) {
    DYNAMIC_SECTION("seed " << seed) {
      Random random(seed);
      RouterSpec spec = seed < std::ssize(presets()) ? presets()[seed].spec : random_gate_spec(random);
      spec.vocabulary = std::min(spec.vocabulary, 50);
      const Fixture fixture = awkward_fixture(spec, 136, weight_types[seed % 3], 70, random);
      INFO(describe_shape(fixture.spec()) << "; " << describe_rule(fixture.spec()));
      RouteBench(fixture).require_from_every_plan({70}, {seed % 2 == 0 ? std::nullopt : std::optional(DType::bf16)});
    }
  }
}

TEST_CASE("every plan follows each further option", "[plans][options]") {
  for (int seed = 0; seed < 2 * further_options; ++seed) {
    DYNAMIC_SECTION("seed " << seed) {
      Random random(seed);
      const RouterSpec spec = random_extended_spec(random, seed / 2);
      const int hidden = seed % 5 == 0 ? 137 : 1160;  // rows that are not aligned, or parts of several slices
      const Fixture fixture = awkward_fixture(spec, hidden, weight_types[seed % 3], 150, random);
      INFO(describe_shape(fixture.spec()) << "; " << describe_rule(fixture.spec()));
      const Wanted wanted{seed % 2 == 0 ? std::nullopt : std::optional(pick(random, {DType::bf16, DType::fp32}))};
      RouteBench(fixture).require_from_every_plan({1, 150}, wanted);
    }
  }
}

TEST_CASE("every plan gives no expert to a token whose row of the hash table names none", "[plans][small]") {
  constexpr int experts = 64;
  constexpr std::array<int32_t, 4> bad_entries = {-1, experts, 100000, INT32_MIN};
  Fixture fixture = synthetic(136, experts, DType::bf16, 5, std::nullopt);
  std::vector<int32_t> table(size_t{5} * 4, 3);
  for (int word = 0; word < 4; ++word) table[4 * word + word] = bad_entries[word];
  fixture.router.hash_table = Matrix::from_integers(5, 4, table);
  fixture.tokens.token_ids = Matrix::from_integers(5, 1, std::vector<int32_t>{0, 1, 2, 3, 4});
  const RouteBench bench(fixture);
  const Routed routed = bench.run(0, 5);
  for (int token = 0; token < 5; ++token) {
    CHECK(std::ranges::count(routed.ids.row<int32_t>(token), token < 4 ? no_expert : 3) == 4);
    CHECK(routed.weights.floats(token) == std::vector<float>(4, token < 4 ? 0 : 0.25F));
  }
  bench.require_from_every_plan({5});
}

TEST_CASE("every plan agrees with the twin on subnormals, overflow and NaN", "[plans]") {
  for (const DType type : weight_types) {
    DYNAMIC_SECTION(name_of(type)) {
      Random random(5);
      Fixture fixture = synthetic(1160, 128, type, 200, std::nullopt);
      fixture.router.weight = extreme_matrix(type, 128, 1160, random);
      fixture.tokens.hidden = extreme_matrix(fixture.tokens.hidden.dtype(), 200, 1160, random);
      RouteBench(fixture).require_from_every_plan({200});
    }
  }
}

TEST_CASE("every plan holds with more blocks than the GPU has room for", "[plans]") {
  const Fixture fixture = synthetic(1032, 128, DType::bf16, 4100, DType::bf16);
  RouteBench(fixture).require_from_every_plan({4100});
}

TEST_CASE("every plan stays within its buffers", "[plans][small]") {
  for (const auto& [hidden, type] : {std::pair(4360, DType::bf16), {1000, DType::fp32}, {100, DType::fp16}}) {
    DYNAMIC_SECTION("H " << hidden) {
      const Fixture fixture = synthetic(hidden, 7, type, 3, DType::bf16);
      RouteBench(fixture, {.hidden = {8, 0}, .logits = {1, 0}}).require_from_every_plan({3}, {}, hidden != 1000);
    }
  }
}

TEST_CASE("blocks hand a tile over within their buffers", "[plans][small]") {
  const Fixture fixture = synthetic(3592, 40, DType::bf16, 259, DType::bf16);
  const kernels::PlanCase which = kernels::plan_case(fixture.spec(), 259, true);
  REQUIRE(runs_of(kernels::find_plan("wgmma-64x128").value(), which, kernels::plan_device()).hands_over());
  RouteBench(fixture).require_from_every_plan({259}, {std::nullopt});
}

TEST_CASE("every plan holds when a long batch's logits are discarded after the gate", "[plans]") {
  for (const int experts : {130, 416}) {  // rows that share their lines of the L2, and rows that do not
    const Fixture fixture = synthetic(136, experts, DType::bf16, 4100, DType::bf16);
    RouteBench(fixture).require_from_every_plan({4100}, {std::nullopt});
  }
}

TEST_CASE("every plan gates DeepSeek-V3's rule within its buffers", "[plans][small]") {
  Preset preset = find_preset("deepseek-v3");
  preset.spec.hidden = 136;
  const Fixture fixture = synthesize(preset, 2, 0);
  RouteBench(fixture).require_from_every_plan({2});
}

TEST_CASE("route refuses what it cannot compute", "[plans][small]") {
  const Fixture fixture = synthetic(64, 40, DType::bf16, 2, std::nullopt);
  const RouteBench bench(fixture);
  const DeviceOutputs outputs(fixture.spec(), 2, {});
  const auto status = [&](auto spoil, const kernels::Plan& plan = {}) {
    kernels::RouteBuffers buffers = bench.buffers(outputs, 0, 2);
    spoil(buffers);
    return kernels::route(bench.router(), buffers, plan, {});
  };
  const auto nothing = [](auto& /*buffers*/) {};
  CHECK(status(nothing) == cudaSuccess);
  CHECK(status(nothing, {kernels::PlanKernel::mma, 3, 3, 1}) == cudaErrorInvalidValue);
  CHECK(status(nothing, *kernels::find_plan("wgmma-32x64-gates")) == cudaErrorInvalidValue);
  CHECK(status([](auto& buffers) { buffers.mailbox = buffers.mailbox.first(4095); }) == cudaErrorInvalidValue);
  CHECK(status([](auto& buffers) { buffers.mailbox = buffers.mailbox.subspan(4); }) == cudaErrorInvalidValue);
  CHECK(status([](auto& buffers) { buffers.weights = {}; }) == cudaErrorInvalidValue);
  CHECK(status([](auto& buffers) { buffers.hidden.dtype = DType::fp16; }) == cudaErrorInvalidValue);
  CHECK(status([](auto& buffers) { buffers.logits.rows = 1; }) == cudaErrorInvalidValue);
}

}  // namespace
}  // namespace routerlab::testing
