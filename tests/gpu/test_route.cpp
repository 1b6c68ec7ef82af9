// route() as a server calls it: at any batch size, behind a producer, in graphs and on two streams at once.
#include <bit>

#include "kernels/route/gate/gate.h"
#include "tests/gpu/late_producer.h"
#include "tests/gpu/route_bench.h"
#include "tests/gpu/streams.h"

namespace routerlab::testing {
namespace {

Matrix repeated(const Matrix& rows, int64_t count) {
  if (!rows) return rows;
  Matrix all(rows.dtype(), count, rows.columns());
  for (int64_t row = 0; row < count; ++row) {
    memcpy(all.view().row(row), rows.view().row(row % rows.rows()), rows.view().row_bytes());
  }
  return all;
}

// About a quarter more, so that plans which no tuning row names are reached too. Each power of two is met.
int64_t next_long_batch(int64_t rows) {
  return std::min<int64_t>(rows + rows / 4 + 1, std::bit_ceil(static_cast<uint64_t>(rows + 1)));
}

TEST_CASE("every preset gets the twin's bits at every batch size and row", "[presets]") {
  constexpr int64_t distinct = 331;  // a prime, so that a token meets every row of a tile
  constexpr int64_t most = 8192;
  for (Preset preset : presets()) {
    DYNAMIC_SECTION(preset.name) {
      preset.spec.vocabulary = std::min(preset.spec.vocabulary, 1000);
      Fixture fixture = synthesize(preset, distinct, 1);
      const Routed twin = RouteBench(fixture).expected();
      const Routed all{repeated(twin.logits, most), repeated(twin.ids, most), repeated(twin.weights, most)};
      fixture.tokens.hidden = repeated(fixture.tokens.hidden, most);
      fixture.tokens.token_ids = repeated(fixture.tokens.token_ids, most);
      fixture.tokens.given_ids = repeated(fixture.tokens.given_ids, most);
      const RouteBench bench(fixture);
      for (int64_t rows = 1; rows <= most; rows = rows < 300 ? rows + 1 : next_long_batch(rows)) {
        const int64_t first = rows < most ? rows * 7 % distinct : 0;
        INFO("M " << rows << " from token " << first);
        REQUIRE(bench.run(first, rows).differences_from(all.rows(first, rows)) == "");
      }
    }
  }
}

TEST_CASE("every plan waits for a late producer, in a stream and in a graph", "[chain]") {
  constexpr int64_t rows = 17;
  for (const char* model : {"gpt-oss-120b", "deepseek-v3", "minimax-m2", "inkling"}) {
    const Fixture fixture = synthesize(find_preset(model), rows, 1);
    const RouterSpec spec = fixture.spec();
    const RouteBench bench(fixture);
    const Routed right = bench.expected();
    const DeviceOutputs outputs(spec, rows, {});
    const DeviceMatrix hidden(spec.input_dtype, rows, spec.hidden, {}, DeviceMatrix::nan_byte);
    kernels::RouteBuffers buffers = bench.buffers(outputs, 0, rows);
    const View source = std::exchange(buffers.hidden, hidden.view());
    const auto stream = new_stream();
    for (const kernels::Plan& plan : bench.fitting_plans(rows, true)) {
      INFO(model << ", " << kernels::plan_name(plan));
      const auto enqueue = [&] {
        CUDA_OK(copy_late(source, hidden.view(), stream.get()));
        CUDA_OK(kernels::route(bench.router(), buffers, plan, {stream.get()}));
      };
      const auto graph = captured(stream.get(), enqueue);
      for (int run = 0; run < 3; ++run) {
        run == 0 ? enqueue() : CUDA_OK(cudaGraphLaunch(graph.get(), stream.get()));
        REQUIRE(outputs.take().differences_from(right) == "");
        hidden.refill();
      }
    }
  }
}

// Whether a call's results are right when the kernel ahead of it is still writing one of the router's tensors.
class LateRouter {
 public:
  LateRouter(const char* model, int64_t rows, const Wanted& wanted)
      : fixture_(synthesize(find_preset(model), rows, 1)),
        bench_(fixture_),
        outputs_(fixture_.spec(), rows, wanted),
        right_(bench_.expected(wanted)),
        late_(fixture_.router, fixture_.spec()) {}

  std::vector<kernels::Plan> plans() const { return bench_.fitting_plans(fixture_.tokens.count(), !!right_.ids); }

  bool is_right(DeviceMatrix DeviceRouter::*tensor, const kernels::Plan& plan, bool may_change,
                bool is_shielded = false) const {
    const DeviceMatrix& target = late_.*tensor;
    if (!target.view()) return true;
    const DeviceMatrix source(target.download());
    RouterView router = late_.view;
    router.may_change = may_change;
    const kernels::RouteBuffers buffers = bench_.buffers(outputs_, 0, fixture_.tokens.count());
    CUDA_OK(kernels::route(router, buffers, plan, {}));  // a kernel's first launch cannot start early
    target.refill();
    CUDA_OK(copy_late(source.view(), target.view(), nullptr));
    CUDA_OK(kernels::route(router, buffers, plan, {}));
    router.may_change = false;  // a call behind one that may change is shielded by it
    if (is_shielded) CUDA_OK(kernels::route(router, buffers, plan, {}));
    return outputs_.take().differences_from(right_).empty();
  }

 private:
  Fixture fixture_;
  RouteBench bench_;
  DeviceOutputs outputs_;
  Routed right_;
  DeviceRouter late_;
};

TEST_CASE("no plan reads early a router that may change", "[chain][late-router]") {
  const char* model = GENERATE("gpt-oss-120b", "deepseek-v3", "minimax-m2", "gemma-4-26b-a4b", "inkling");
  for (const auto& [rows, routes] : {std::pair(17, true), {17, false}, {700, true}}) {
    const LateRouter bench(model, rows, {.routes = routes});
    for (const kernels::Plan& plan : bench.plans()) {
      INFO(model << ", M " << rows << ", " << kernels::plan_name(plan));
      CHECK(bench.is_right(&DeviceRouter::weight, plan, true));
      CHECK(bench.is_right(&DeviceRouter::bias, plan, true));
      CHECK(bench.is_right(&DeviceRouter::selection_bias, plan, true));
      CHECK(bench.is_right(&DeviceRouter::expert_scale, plan, true));
      for (const auto tensor : {&DeviceRouter::weight, &DeviceRouter::bias, &DeviceRouter::selection_bias})
        CHECK(bench.is_right(tensor, plan, true, true));
    }
  }
}

TEST_CASE("a router that is said to be constant is read early", "[chain][late-router]") {
  if (!kernels::device_traits().has_pdl()) {
    WARN("skipped: this GPU starts no kernel early");
    return;
  }
  const LateRouter bench("gpt-oss-120b", 17, {});
  CHECK(std::ranges::any_of(
      bench.plans(), [&](const kernels::Plan& plan) { return !bench.is_right(&DeviceRouter::weight, plan, false); }));
}

TEST_CASE("the gate waits for ids that come late", "[chain][options]") {
  constexpr int64_t rows = 17;
  Random random(1);
  for (const bool replays : {false, true}) {
    const RouterSpec spec{.experts = 64,
                          .rule = {.top_k = 4, .image_token_first = 0, .image_token_last = 15},
                          .has_selection_bias = true,
                          .has_image_bias = true,
                          .has_given_ids = replays};
    const GateCase given = gate_case(spec, DType::fp32, rows, {Logits::ordinary}, random);
    const DeviceRouter router(given.router, given.spec());
    const DeviceMatrix logits(given.tokens.logits);
    const DeviceMatrix token_ids(given.tokens.token_ids);
    const DeviceMatrix given_ids(given.tokens.given_ids);
    const View& source = (replays ? given_ids : token_ids).view();
    const DeviceMatrix late(DType::int32, rows, source.columns);
    const TokenInputs inputs{.token_ids = (replays ? token_ids : late).data<int32_t>(),
                             .given_ids = replays ? late.data<int32_t>() : nullptr};
    const DeviceOutputs outputs(spec, rows, {std::nullopt});
    const Routes right = route_on_cpu(given.router, given.tokens);
    for (int run = 0; run < 3; ++run) {
      CUDA_OK(copy_late(source, late.view(), nullptr));
      CUDA_OK(kernels::gate(router.view, logits.view(), inputs, outputs.ids.view(), outputs.weights.view(), {}));
      REQUIRE(outputs.take().differences_from({{}, right.ids, right.weights}) == "");
      late.refill();
    }
  }
}

TEST_CASE("calls that follow each other closely on two streams do not mix", "[chain]") {
  const int64_t rows = GENERATE(40, 300);  // with 300, blocks hand tiles over
  constexpr int calls = 12;
  const Fixture fixture = synthesize(find_preset(GENERATE("deepseek-v3", "deepseek-v3+replicas")), rows + 2 * calls, 2);
  const std::array benches = {RouteBench(fixture), RouteBench(fixture)};
  const std::array streams = {new_stream(), new_stream()};
  const Routed right = benches[0].expected({std::nullopt});
  std::vector<DeviceOutputs> outputs;
  outputs.reserve(size_t{2} * calls);
  for (int call = 0; call < 2 * calls; ++call) outputs.emplace_back(fixture.spec(), rows, Wanted{std::nullopt});
  for (const kernels::Plan& plan : benches[0].fitting_plans(rows, true)) {
    INFO(kernels::plan_name(plan));
    const auto graph_of = [&](int side) {
      return captured(streams[side].get(), [&] {
        for (int call = side; call < 2 * calls; call += 2) {
          const RouteBench& bench = benches[side];
          CUDA_OK(
              kernels::route(bench.router(), bench.buffers(outputs[call], call, rows), plan, {streams[side].get()}));
        }
      });
    };
    const std::array graphs = {graph_of(0), graph_of(1)};
    for (int launch = 0; launch < 8; ++launch)
      CUDA_OK(cudaGraphLaunch(graphs[launch % 2].get(), streams[launch % 2].get()));
    for (int call = 0; call < 2 * calls; ++call)
      REQUIRE(outputs[call].take().differences_from(right.rows(call, rows)) == "");
  }
}

}  // namespace
}  // namespace routerlab::testing
