#include "runtime/worker/timers.h"

#include <algorithm>
#include <chrono>

namespace routerlab {
namespace {

// Returns the number of copies to rotate through, each of which has by now been launched outside a graph.
int ready_copies(Pipeline& pipeline, Call& call, ResidentFixture& fixture) {
  const int copies = call.is_gate() ? 1 : fixture.rotation().copies;
  // Another piece of a dispatch may take this batch size.
  if (pipeline.first.size() > 1 || pipeline.gate.size() > 1) pipeline.copies_launched = 0;
  call.launch();
  for (int copy = std::max(1, pipeline.copies_launched); copy < copies; ++copy) call.launch(copy);
  for (const CallPlan::Step* step : {&call.plan().first, &call.plan().gate}) {
    if (step->tier != nullptr) step->tier->state(fixture, copies - 1);
  }
  pipeline.copies_launched = copies;
  gpu::synchronize();
  return copies;
}

}  // namespace

Chain::Chain(Pipeline& pipeline, const CallPlan& plan, ResidentFixture& fixture, bool behind_producer)
    : call_(plan, fixture) {
  const View& input = call_.input();
  const int copies = ready_copies(pipeline, call_, fixture);
  // Whole rotations only, or the last copies of one replay would be the first of the next.
  const int least_calls = input.rows < 2048 ? 128 : 48;
  calls_ = (least_calls + copies - 1) / copies * copies;

  const auto produce = [&] { gpu::produce(input, source_.view(), plan.first.shapes.pdl); };
  if (behind_producer) {
    source_ = Buffer(Device::gpu, input.dtype, input.rows, input.columns);
    gpu::copy(source_.view(), input);
    produce();
    gpu::capture([&] { call_.launch(); });  // refuses a tier that works on another stream, which producers would hide
    producers_alone_ = gpu::capture([&] {
      for (int i = 0; i < std::min(calls_, long_chain_calls); ++i) produce();
    });
  }
  graph_ = gpu::capture([&] {
    for (int i = 0; i < calls_; ++i) {
      if (behind_producer) produce();
      call_.launch(i % copies);
    }
  });
  graph_->launch();  // the first launch uploads it
  gpu::synchronize();
}

double Chain::replay() {
  const double producers = producers_alone_ ? producers_alone_->time_microseconds(true) : 0.0;
  return graph_->time_microseconds(calls_ <= long_chain_calls) / calls_ -
         producers / std::min(calls_, long_chain_calls);
}

SpanReply measure_spans(Pipeline& pipeline, const CallPlan& plan, ResidentFixture& fixture) {
  constexpr int calls = 25;
  Call call(plan, fixture);
  const int copies = ready_copies(pipeline, call, fixture);
  const auto marked_calls = [&] {
    for (int i = 0; i <= calls; ++i) {
      gpu::mark();
      call.launch(i % copies);
    }
  };
  SpanReply reply;
  std::vector<gpu::TracedCall> traced = gpu::trace([&] {
    // In a graph, the gaps between a call's kernels do not depend on how fast the host launches them.
    std::unique_ptr<gpu::Graph> graph;
    try {
      graph = gpu::capture(marked_calls);
    } catch (const NotMeasurable&) {
      graph = nullptr;
    }
    reply.from_graph = graph != nullptr;
    fixture.cool_first_copies();
    graph ? graph->launch() : marked_calls();
    gpu::synchronize();
  });
  if (traced.size() != calls + 1) throw NotMeasurable("CUPTI lost the records of some calls");
  traced.erase(traced.begin());  // it brought the input back into the L2
  reply.kernels = traced.front().kernels;
  if (reply.kernels.empty()) throw NotMeasurable("it put no work on the stream that it was given");
  for (const gpu::TracedCall& one : traced) {
    if (one.kernels != reply.kernels) throw NotMeasurable("its kernels change from call to call");
    reply.microseconds.push_back(one.span_microseconds);
  }
  return reply;
}

std::vector<double> measure_host_times(const CallPlan& plan, ResidentFixture& fixture, double budget_seconds) {
  using Clock = std::chrono::steady_clock;
  constexpr size_t fewest = 3;
  constexpr size_t most = 1000;
  Call call(plan, fixture);
  call.launch();
  std::vector<double> times;
  const auto deadline = Clock::now() + std::chrono::duration<double>(budget_seconds);
  while (times.size() < fewest || (times.size() < most && Clock::now() < deadline)) {
    const auto start = Clock::now();
    call.launch();
    times.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
  }
  return times;
}

}  // namespace routerlab
