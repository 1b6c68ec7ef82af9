// Every plan of the prologue against the CPU's norm, twin and tables, one after the other.
#include "kernels/prologue/prologue.h"
#include "tests/gpu/late_producer.h"
#include "tests/gpu/norm_cases.h"
#include "tests/gpu/random_tables.h"
#include "tests/gpu/route_bench.h"
#include "tests/gpu/streams.h"

namespace routerlab::testing {
namespace {

struct Steps {
  bool normalizes = true, aligns = true;
};

class PrologueBench {
 public:
  PrologueBench(const Fixture& fixture, Steps steps, Random& random)
      : steps_(steps),
        given_(
            random_case({fixture.spec().input_dtype, pick(random, {DType::bf16, DType::bf16, DType::fp16, DType::fp32}),
                         fixture.tokens.count(), fixture.spec().hidden, random.below(4) != 0},
                        random)),
        normalized_(steps.normalizes ? given_.after_cpu() : given_),
        fixture_(with_hidden(fixture, normalized_.x)),
        route_(fixture_),
        wanted_{random.below(2) == 0 ? std::optional(DType::fp32) : std::nullopt},
        right_(route_.expected(wanted_)),
        outputs_(fixture.spec(), fixture.tokens.count(), wanted_),
        tables_(fixture.spec().experts, right_.ids, random),
        layouts_{{pick(random, {0, 8}), 0}, {pick(random, {0, 24}), 0}} {}

  void close_gaps() { layouts_ = {}; }

  // With fresh rows, since the norm works in place.
  kernels::Prologue next_call() {
    rows_.emplace(given_, layouts_);
    kernels::Prologue call{.router = route_.router(), .route = route_.buffers(outputs_, 0, given_.x.rows())};
    call.route.hidden = rows_->x.view();
    if (steps_.normalizes) call.norm = rows_->problem;
    if (steps_.aligns) std::tie(call.alignment, call.tables) = std::pair(tables_.alignment(), tables_.on_gpu());
    return call;
  }

  const DeviceRouter& router() const { return route_.device_router(); }
  const DeviceNorm& rows() const { return *rows_; }
  const DeviceMatrix& map() const { return tables_.map(); }

  void require_right() const {
    rows_->require_equal(normalized_);
    REQUIRE(outputs_.take().differences_from(right_) == "");
    if (steps_.aligns) tables_.require_right();
  }

  std::vector<kernels::ProloguePlan> plans() {
    const kernels::Prologue call = next_call();
    std::vector<kernels::ProloguePlan> found = {{kernels::tuned_plan(call.router, call.route)}};
    for (const kernels::Plan& plan : kernels::all_plans()) {
      if (kernels::plan_fits({plan, true}, call)) found.push_back({plan, true});
    }
    return found;
  }

 private:
  static Fixture with_hidden(Fixture fixture, const Matrix& hidden) {
    fixture.tokens.hidden = hidden;
    return fixture;
  }

  Steps steps_;
  NormCase given_, normalized_;
  Fixture fixture_;
  RouteBench route_;
  Wanted wanted_;
  Routed right_;
  DeviceOutputs outputs_;
  RandomTables tables_;
  NormLayouts layouts_;
  std::optional<DeviceNorm> rows_;
};

std::string name_of_plan(const kernels::ProloguePlan& plan) {
  return kernels::plan_name(plan.route) + (plan.is_fused ? ", with the norm and the tables" : "");
}

void require_from_every_prologue_plan(const Fixture& fixture, Steps steps, Random& random) {
  PrologueBench bench(fixture, steps, random);
  for (const kernels::ProloguePlan& plan : bench.plans()) {
    INFO("E " << fixture.spec().experts << ", H " << fixture.spec().hidden << ", M " << fixture.tokens.count()
              << ", norm " << steps.normalizes << ", " << name_of_plan(plan));
    CUDA_OK(kernels::prologue(bench.next_call(), plan, {.pdl = random.below(2) == 0}));
    bench.require_right();
  }
}

TEST_CASE("every plan of the prologue gives the bits of its steps", "[prologue]") {
  Random random(1);
  for (const char* model : {"gpt-oss-120b", "deepseek-v3", "granite-1b-a400m", "kimi-k2", "qwen3-next",
                            "deepseek-v4-flash-hash", "minimax-m2", "inkling"}) {
    for (const int64_t tokens : {1, 3, 8, 9, 16, 17, 32, 33, 64}) {
      const Steps steps = pick<Steps>(random, {{}, {}, {}, {false, true}, {true, false}});
      require_from_every_prologue_plan(synthesize(find_preset(model), tokens, 1), steps, random);
    }
  }
}

TEST_CASE("the prologue takes any hidden size, and long batches", "[prologue]") {
  Random random(2);
  for (const int hidden : {8, 72, 128, 136, 1024, 1032, 2056, 4096, 4100, 8184, 8192, 8200}) {
    for (const int64_t tokens : {1, 13, 1100}) {
      auto preset = find_preset(hidden % 16 == 0 ? "gpt-oss-20b" : "granite-3b-a800m");
      preset.spec.hidden = hidden;
      require_from_every_prologue_plan(synthesize(preset, tokens, 1), {}, random);
    }
  }
}

TEST_CASE("the prologue stays within its buffers", "[prologue][small]") {
  Random random(3);
  for (const char* model : {"gpt-oss-20b", "granite-1b-a400m"}) {
    for (const int64_t tokens : {1, 11})
      require_from_every_prologue_plan(synthesize(find_preset(model), tokens, 1), {}, random);
  }
}

TEST_CASE("the prologue waits for each input and constant that comes late", "[prologue][chain]") {
  Random random(4);
  const auto stream = new_stream();
  for (int trial = 0; trial < 12; ++trial) {
    const char* model = trial % 2 == 0 ? "gpt-oss-120b" : "deepseek-v3";
    PrologueBench bench(synthesize(find_preset(model), trial % 3 == 0 ? 5 : 1, 1), {}, random);
    bench.close_gaps();  // as copy_late needs
    for (const kernels::ProloguePlan& plan : bench.plans()) {
      for (int which = 0; which < 7; ++which) {
        INFO(name_of_plan(plan) << ", tensor " << which);
        kernels::Prologue call = bench.next_call();
        const DeviceRouter& router = bench.router();
        call.router.may_change = call.norm.gain_may_change = call.alignment.map_may_change = which >= 2;
        const DeviceMatrix& late =
            *std::array{&bench.rows().x, &bench.rows().residual, &bench.rows().gain,    &bench.map(),
                        &router.weight,  &router.bias,           &router.selection_bias}[which];
        if (!late.view()) continue;
        const DeviceMatrix source(late.download());
        late.refill();
        const auto graph = captured(stream.get(), [&] {
          CUDA_OK(copy_late(source.view(), late.view(), stream.get()));
          CUDA_OK(kernels::prologue(call, plan, {stream.get()}));
        });
        CUDA_OK(cudaGraphLaunch(graph.get(), stream.get()));
        bench.require_right();
      }
    }
  }
}

TEST_CASE("prologues on two streams at once do not mix", "[prologue][chain]") {
  Random random(5);
  const std::array streams = {new_stream(), new_stream()};
  std::vector<std::unique_ptr<PrologueBench>> benches;
  for (int i = 0; i < 12; ++i)
    benches.push_back(
        std::make_unique<PrologueBench>(synthesize(find_preset("deepseek-v3"), 5 + i, i), Steps{}, random));
  for (int round = 0; round < 10; ++round) {
    std::vector<kernels::Prologue> calls;
    for (const auto& bench : benches) calls.push_back(bench->next_call());
    const auto graph_of = [&](size_t side) {
      return captured(streams[side].get(), [&] {
        for (size_t i = side; i < calls.size(); i += 2)
          CUDA_OK(kernels::prologue(calls[i], kernels::tuned_plan(calls[i]), {streams[side].get()}));
      });
    };
    const std::array graphs = {graph_of(0), graph_of(1)};
    for (size_t side = 0; side < 2; ++side) CUDA_OK(cudaGraphLaunch(graphs[side].get(), streams[side].get()));
    for (const auto& bench : benches) bench->require_right();
  }
}

TEST_CASE("a prologue with a table that is too short launches nothing", "[prologue]") {
  Random random(6);
  PrologueBench bench(synthesize(find_preset("gpt-oss-20b"), 100, 1), {}, random);
  kernels::Prologue call = bench.next_call();
  const Matrix before = bench.rows().x.download();
  call.tables.expert_ids = {call.route.ids.row<int32_t>(0), 0};
  CHECK(kernels::prologue(call, kernels::tuned_plan(call), {}) == cudaErrorInvalidValue);
  CHECK(differences(bench.rows().x.download(), before) == "");
}

}  // namespace
}  // namespace routerlab::testing
