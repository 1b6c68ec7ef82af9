#include "runtime/worker/layout_server.h"

#include "core/results/profile_results.h"
#include "runtime/protocol/channel.h"
#include "runtime/protocol/layout_json.h"
#include "runtime/worker/layout_call.h"
#include "runtime/worker/opening.h"
#include "runtime/worker/timing/gpu_timing.h"

namespace routerlab {
namespace {

// Gives one sample of a step's time, in microseconds, each time that it is asked.
class StepTimer {
 public:
  StepTimer(std::unique_ptr<LayoutCall> call, Method method) : call_(std::move(call)) {
    call_->launch(false);  // whatever compiles or loads does so outside the graph
    synchronize(call_->device());
    if (method == Method::host_clock) return;
    const View& input = call_->produced_input();
    calls_ = input.rows * input.row_bytes() < (1 << 22) ? 128 : 16;
    const auto produce = [&] { gpu::produce(input, source_.view(), call_->which().pdl); };
    if (method == Method::behind_producer) {
      source_ = Buffer(Device::gpu, input.dtype, input.rows, input.columns);
      gpu::copy(source_.view(), input);
      produce();
      gpu::capture([&] { call_->launch(false); });  // refuses a tier that works on another stream
      producers_alone_ = gpu::capture([&] {
        for (int i = 0; i < calls_; ++i) produce();
      });
    }
    graph_ = gpu::capture([&] {
      for (int i = 0; i < calls_; ++i) {
        if (producers_alone_) produce();
        call_->launch(false);
      }
    });
  }

  double microseconds() {
    if (!graph_) return by_host_clock();
    const auto time = [](gpu::Graph& graph) {
      graph.launch();  // which warms the caches, and hides the submission of the next
      graph.launch_timed();
      return graph.timed_microseconds();
    };
    return (time(*graph_) - (producers_alone_ ? time(*producers_alone_) : 0.0)) / calls_;
  }

 private:
  double by_host_clock() {
    constexpr double least_microseconds = 300;  // which hides the clock's own cost
    const auto start = std::chrono::steady_clock::now();
    double elapsed = 0;
    int calls = 0;
    for (; elapsed < least_microseconds; ++calls) {
      call_->launch(false);
      elapsed = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
    }
    return elapsed / calls;
  }

  std::unique_ptr<LayoutCall> call_;
  Buffer source_;  // that the producer reads
  int calls_ = 0;
  std::unique_ptr<gpu::Graph> graph_;
  std::unique_ptr<gpu::Graph> producers_alone_;
};

Message run(LayoutCall& call, bool again) {
  call.launch(true);
  std::unique_ptr<gpu::Graph> graph;
  if (again) {
    synchronize(call.device());
    if (call.device() == Device::gpu) graph = gpu::capture([&] { call.launch(true); });
    call.prefill_outputs();
    graph ? graph->launch() : call.launch(true);
  }
  std::vector<Matrix> outputs = call.outputs();
  return {LayoutReply{.overruns = call.overruns()}, std::move(outputs)};
}

}  // namespace

struct LayoutServer::Held {
  const OpenLayoutTier& tier(const std::string& name) {
    if (!tiers.contains(name)) {
      const Opening opening;
      tiers.emplace(name, open_layout_tier(name));
    }
    return *tiers.at(name);
  }

  std::map<std::string, std::unique_ptr<OpenLayoutTier>> tiers;
  std::vector<StepTimer> timers;
};

LayoutServer::LayoutServer() : held_(std::make_unique<Held>()) {}
LayoutServer::~LayoutServer() = default;

Message LayoutServer::answer(const Message& request) {
  const Json& with = request.fields.at("with");
  const std::string verb = with.at("verb");
  if (verb == "open") return {held_->tier(with.at("tier")).info, {}};
  if (verb == "time") return {held_->timers.at(with.at("timer").get<size_t>()).microseconds(), {}};
  if (verb == "drop_timers") {
    held_->timers.clear();
    return {};
  }
  const LayoutCase which = with.at("case");
  const OpenLayoutTier& tier = held_->tier(which.tier);
  if (!tier.info.unavailable.empty()) throw TierCrash("the new worker cannot run it: " + tier.info.unavailable);
  auto call = std::make_unique<LayoutCall>(tier, which, request.matrices);
  if (!call->declined().empty()) return {LayoutReply{.declined = call->declined()}, {}};
  if (verb != "build_timer") return run(*call, verb == "run_again");
  held_->timers.emplace_back(std::move(call), with.at("method").get<Method>());
  return {{{"timer", held_->timers.size() - 1}, {"declined", ""}}, {}};
}

}  // namespace routerlab
