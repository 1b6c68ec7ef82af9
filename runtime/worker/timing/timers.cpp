#include "runtime/worker/timing/timers.h"

#include <algorithm>
#include <chrono>

namespace routerlab {
namespace {

constexpr int most_places = 8;
constexpr double host_round_us = 1000;  // far above the clock's own cost
constexpr int most_host_calls = 1000;

// Returns the number of copies to rotate through, each of which has by now been launched outside a graph.
int ready_copies(Pipeline& pipeline, Call& call, ResidentFixture& fixture, const TimedCase& timed) {
  if (fixture.device() != Device::gpu || call.is_gate() || !timed.cold_weights) return 1;
  const int copies = fixture.rotation().copies;
  // Another piece of a dispatch may take this batch size.
  if (pipeline.first.size() > 1 || pipeline.gate.size() > 1) pipeline.copies_launched = 0;
  for (int copy = pipeline.copies_launched; copy < copies; ++copy) call.launch(copy);
  for (const CallPlan::Step* step : {&call.plan().first, &call.plan().gate}) {
    if (step->tier != nullptr) step->tier->state(fixture, copies - 1);
  }
  pipeline.copies_launched = copies;
  return copies;
}

// No more than stay in the L2 from one turn to the next, with all the weights that pass through it meanwhile.
int places_for(const Call& call, const ResidentFixture& fixture) {
  if (fixture.device() != Device::gpu) return 1;
  const View weight = call.is_gate() ? View{} : fixture.router().weight;
  const int64_t bytes = call.input().rows * call.input().stride_bytes() + weight.rows * weight.stride_bytes();
  return static_cast<int>(std::clamp<int64_t>(gpu::l2_bytes() / 6 / bytes, 1, most_places));
}

}  // namespace

TimedCalls::TimedCalls(Pipeline& pipeline, ResidentFixture& fixture, const TimedCase& timed, SharedBuffers& buffers)
    : timed_(timed),
      call_(CallPlan(pipeline, fixture, timed.which), fixture),
      copies_(ready_copies(pipeline, call_, fixture, timed)),
      places_(places_for(call_, fixture)),
      input_(buffers.filled(fixture.device(), SharedBuffers::Role::input, call_.input(), places_)) {
  if (timed.method == Method::behind_producer) {
    source_ = &buffers.filled(Device::gpu, SharedBuffers::Role::source, call_.input(), 1);
  }
  call_.place = [this, &buffers, device = fixture.device()](Batch& batch) {
    buffers.place_outputs(device, batch, place_, places_);
    if (batch.hidden || call_.is_gate()) (batch.hidden ? batch.hidden : batch.logits) = input_.at(place_);
  };
  // Allocating and loading kernels must be over before a capture.
  if (fixture.device() != Device::gpu) return;
  produce(0);
  launch(0, 0);
  gpu::synchronize();
}

void TimedCalls::produce(int place) const {
  if (source_ != nullptr) gpu::produce(input_.at(place), source_->at(0), timed_.which.settings.pdl);
}

void TimedCalls::launch(int copy, int place) {
  if (timed_.empty_kernel) return gpu::launch_empty(timed_.which.settings.pdl);
  place_ = place;
  call_.launch(copy);
}

void TimedCalls::cool() const {
  if (copies_ > 1) gpu::empty_l2();
}

Chain::Chain(Pipeline& pipeline, ResidentFixture& fixture, const TimedCase& timed, Bench& bench)
    : device_(fixture.device()),
      calls_(pipeline, fixture, timed, bench.buffers),
      count_(chain_calls(timed.which.batch_size)) {
  if (device_ == Device::cpu) {
    double one_call = time_by_host(1);
    if (one_call < 10 * host_round_us) one_call = time_by_host(1);  // the first met fresh pages
    count_ = static_cast<int>(std::clamp<double>(host_round_us / one_call, 1, most_host_calls));
  } else if (timed.method != Method::eager) {
    capture(timed.method == Method::behind_producer, bench);
  }
}

void Chain::capture(bool behind_producer, Bench& bench) {
  const int places = calls_.places();
  if (behind_producer) {
    gpu::capture([&] { calls_.launch(0, 0); });  // refuses a tier on another stream, which producers would hide
    std::unique_ptr<gpu::Graph>& producers = bench.producers_alone[&calls_.input()];
    if (!producers) {
      producers = gpu::capture([&] {
        for (int number = 1; number <= count_; ++number) calls_.produce(number % places);
      });
    }
    producers_alone_ = producers.get();
  }
  lead_in_ = gpu::capture([&] {
    for (int place = 0; place < places; ++place) {
      calls_.produce(place);
      calls_.launch(0, place);
    }
  });
  graph_ = gpu::capture([&] {
    for (int number = 1; number <= count_; ++number) {
      calls_.produce(number % places);
      calls_.launch_numbered(number);
    }
  });
  graph_->launch();  // the first launch uploads it
  gpu::synchronize();
}

double Chain::time_by_host(int calls) {
  using Clock = std::chrono::steady_clock;
  const auto start = Clock::now();
  for (int number = 1; number <= calls; ++number) calls_.launch_numbered(number);
  synchronize(device_);
  return std::chrono::duration<double, std::micro>(Clock::now() - start).count() / calls;
}

Replay Chain::replay() {
  if (device_ == Device::cpu) {
    if (count_ > 1) calls_.launch(0, 0);  // another tier has had the caches
    return {time_by_host(count_)};
  }
  gpu::start_clock_probe();  // which also keeps the GPU busy while the rest is submitted
  if (!graph_) {
    calls_.cool();
    for (int place = 0; place < calls_.places(); ++place) calls_.launch(0, place);
    gpu::synchronize();
    return {time_by_host(count_), gpu::probed_clock_mhz()};
  }
  if (producers_alone_ != nullptr) {
    producers_alone_->launch();
    producers_alone_->launch_timed();
  }
  calls_.cool();
  lead_in_->launch();
  graph_->launch_timed();
  const double whole = graph_->timed_microseconds();
  const double producers = producers_alone_ != nullptr ? producers_alone_->timed_microseconds() : 0.0;
  return {(whole - producers) / count_, gpu::probed_clock_mhz()};
}

SpanReply measure_spans(Pipeline& pipeline, ResidentFixture& fixture, const TimedCase& timed) {
  constexpr int count = 26;
  SharedBuffers buffers;
  TimedCalls calls(pipeline, fixture, timed, buffers);
  const auto marked_calls = [&] {
    for (int number = 0; number < count; ++number) {
      gpu::mark();
      calls.launch_numbered(number);
    }
  };
  std::unique_ptr<gpu::Graph> graph;
  const std::vector<TracedCall> traced = gpu::trace([&] {
    // In a graph, the gaps between a call's kernels do not depend on how fast the host launches them.
    try {
      graph = gpu::capture(marked_calls);
    } catch (const NotMeasurable&) {
      graph = nullptr;
    }
    calls.cool();
    for (int place = 0; place < calls.places(); ++place) calls.launch(0, place);
    graph ? graph->launch() : marked_calls();
    gpu::synchronize();
  });
  SpanReply reply = summarize_spans(traced, count);
  reply.from_graph = graph != nullptr;
  return reply;
}

}  // namespace routerlab
