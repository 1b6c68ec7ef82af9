// rl_route with no workspace, on any mix of threads, streams and graphs, gives the bits of a quiet serial call.
#include <routerlab/route.h>

#include <future>

#include "core/support/files.h"
#include "kernels/route/plan/tuning_table.h"
#include "tests/gpu/route_bench.h"
#include "tests/gpu/streams.h"

namespace routerlab::testing {
namespace {

constexpr int64_t call_rows = 256;
constexpr int callers = 4;
constexpr int calls_each = 12;

// A router for every plan and type of weight, and a tuning table that makes the library choose that plan for it.
const std::vector<kernels::TuningRow>& routers_of_plans() {
  static const std::vector<kernels::TuningRow> routers = [] {
    const kernels::PlanDevice device = kernels::plan_device();
    std::vector<kernels::TuningRow> found;
    for (const kernels::Plan& plan : kernels::all_plans()) {
      for (const int weight_bytes : {2, 4}) {
        for (const int experts : {128, 32, 256}) {
          const kernels::PlanCase which{1032 + 8 * static_cast<int>(found.size()), experts, weight_bytes, true,
                                        call_rows};
          if (!kernels::plan_fits(plan, which, device)) continue;
          found.push_back({device.architecture, which, plan, 1});
          break;
        }
      }
    }
    kernels::TuningTable table;
    table.replace(found);
    for (const kernels::TuningRow& row : found) REQUIRE(table.choose(row.which, device) == row.plan);
    static const TemporaryFolder folder;
    write_text_file(folder.path() / "plans.csv", table.text());
    setenv("ROUTERLAB_TUNING", (folder.path() / "plans.csv").c_str(), 1);
    return found;
  }();
  return routers;
}

rl_matrix c_matrix(const View& view) {
  return {view.data, static_cast<int32_t>(view.dtype), view.rows, view.columns, view.stride};
}

// Each caller has tokens of its own, and each of its calls has outputs of its own.
class Callers {
 public:
  explicit Callers(const kernels::PlanCase& which)
      : fixture_(synthesize({"test",
                             {.hidden = which.hidden,
                              .experts = which.experts,
                              .rule = {.top_k = 4},
                              .weight_dtype = which.weight_bytes == 4 ? DType::fp32 : DType::bf16}},
                            call_rows + callers, 1)),
        weight_(fixture_.router.weight),
        hidden_(fixture_.tokens.hidden),
        outputs_(fixture_.spec(), call_rows * callers * calls_each, {std::nullopt}) {
    call_quietly();
  }

  void enqueue(int caller, cudaStream_t stream) const {
    for (int call = 0; call < calls_each; ++call) enqueue_one(caller, call, stream);
  }

  std::string differences() const {
    CUDA_OK(cudaDeviceSynchronize());
    return outputs_.take().differences_from(quiet_);
  }

 private:
  void enqueue_one(int caller, int call, cudaStream_t stream) const {
    const RouterSpec spec = fixture_.spec();
    const int64_t first = call_rows * (caller * calls_each + call);
    const rl_router router{.hidden = spec.hidden,
                           .experts = spec.experts,
                           .top_k = spec.rule.top_k,
                           .scoring = RL_SOFTMAX,
                           .renormalize = 1,
                           .groups = 1,
                           .top_groups = 1,
                           .scale = 1,
                           .weight = c_matrix(weight_.view())};
    const rl_route_call arguments{.hidden = c_matrix(hidden_.view().slice(caller, call_rows)),
                                  .ids = c_matrix(outputs_.ids.view().slice(first, call_rows)),
                                  .weights = c_matrix(outputs_.weights.view().slice(first, call_rows)),
                                  .stream = stream,
                                  .pdl = call % 2};
    if (const char* error = rl_route(&router, &arguments)) throw std::runtime_error(error);
  }

  void call_quietly() {
    for (int call = 0; call < callers * calls_each; ++call) {
      enqueue_one(call / calls_each, call % calls_each, nullptr);
      CUDA_OK(cudaDeviceSynchronize());
    }
    quiet_ = outputs_.take();
  }

  Fixture fixture_;
  DeviceMatrix weight_, hidden_;
  DeviceOutputs outputs_;
  Routed quiet_;
};

void replay_beside_eager_calls(const Callers& all) {
  const std::array streams = {new_stream(), new_stream()};
  const auto graph = captured(streams[0].get(), [&] {
    for (int caller = 1; caller < callers; ++caller) all.enqueue(caller, streams[0].get());
  });
  for (int replay = 0; replay < 2; ++replay) CUDA_OK(cudaGraphLaunch(graph.get(), streams[1].get()));
  all.enqueue(0, streams[0].get());
}

void replay_graphs_of_one_stream(const Callers& all) {
  const auto capturing = new_stream();
  std::vector<Owned<CUgraphExec_st>> graphs;
  for (int caller = 0; caller < callers; ++caller)
    graphs.push_back(captured(capturing.get(), [&] { all.enqueue(caller, capturing.get()); }));
  for (const auto& graph : graphs) CUDA_OK(cudaGraphLaunch(graph.get(), new_stream().get()));
}

void replay_branches(const Callers& all) {
  const std::array streams = {new_stream(), new_stream()};
  const auto graph = captured(streams[0].get(), [&] {
    all.enqueue(0, streams[0].get());
    join(streams[0].get(), streams[1].get());
    all.enqueue(1, streams[0].get());
    all.enqueue(2, streams[1].get());
    join(streams[1].get(), streams[0].get());
    all.enqueue(3, streams[0].get());
  });
  CUDA_OK(cudaGraphLaunch(graph.get(), streams[0].get()));
}

void call_from_new_threads(const Callers& all, cudaStream_t stream) {
  std::array<std::future<void>, callers> threads;
  for (int caller = 0; caller < callers; ++caller)
    threads[caller] = std::async(std::launch::async, [&, caller] { all.enqueue(caller, stream); });
  for (auto& thread : threads) thread.get();
}

// Each is destroyed while its work runs, and the next may get its handle.
void call_on_passing_streams(const Callers& all) {
  for (int caller = 0; caller < callers; ++caller) all.enqueue(caller, new_stream().get());
}

TEST_CASE("calls that overlap do not mix, at any plan", "[library]") {
  const std::vector<std::pair<const char*, void (*)(const Callers&)>> uses = {
      {"a graph beside eager calls_each", replay_beside_eager_calls},
      {"graphs of one stream", replay_graphs_of_one_stream},
      {"branches of one graph", replay_branches},
      {"threads on the default stream", [](const Callers& all) { call_from_new_threads(all, nullptr); }},
      {"threads on their own streams", [](const Callers& all) { call_from_new_threads(all, cudaStreamPerThread); }},
      {"passing streams", call_on_passing_streams}};
  for (const kernels::TuningRow& router : routers_of_plans()) {
    const Callers all(router.which);
    for (const auto& [name, use] : uses) {
      INFO(name << ", " << kernels::plan_name(router.plan) << ", weights of " << router.which.weight_bytes << " bytes");
      CHECK_NOTHROW(use(all));
      CHECK(all.differences() == "");
    }
  }
}

// fp32 weights are slow enough for the host to get ahead.
TEST_CASE("a stream may be destroyed with many calls queued", "[library]") {
  for (const kernels::TuningRow& router : routers_of_plans()) {
    if (router.which.weight_bytes != 4) continue;
    const Callers all(router.which);
    for (int round = 0; round < 25; ++round) {
      call_on_passing_streams(all);
      REQUIRE(all.differences() == "");
    }
  }
}

TEST_CASE("graphs and streams that come and go take a bounded amount of memory", "[library]") {
  const auto& routers = routers_of_plans();
  const Callers all(
      std::ranges::find(routers, kernels::PlanKernel::fused, [](const auto& row) { return row.plan.kernel; })->which);
  const auto megabytes_taken = [&](void (*use)(const Callers&)) {
    size_t before = 0;
    size_t after = 0;
    size_t total = 0;
    CUDA_OK(cudaMemGetInfo(&before, &total));
    for (int round = 0; round < 300; ++round) {
      use(all);
      REQUIRE(all.differences() == "");
    }
    CUDA_OK(cudaMemGetInfo(&after, &total));
    return (static_cast<int64_t>(before) - static_cast<int64_t>(after)) >> 20;
  };
  // Each of the 1,200 needs a mailbox of 1 MiB.
  CHECK(megabytes_taken(replay_graphs_of_one_stream) < 64);
  CHECK(megabytes_taken(call_on_passing_streams) < 320);
}

}  // namespace
}  // namespace routerlab::testing
