#include "runtime/worker/timing/timers.h"

#include <algorithm>
#include <chrono>

namespace routerlab {
namespace {

constexpr int most_places = 8;
constexpr double host_round_us = 1000;  // far above the clock's own cost
constexpr int most_host_calls = 1000;

// Returns the number of copies to rotate through, each of which has by now been launched outside a graph.
int ready_copies(Pipeline& pipeline, Call& call, Resident& problem, const TimedCase& timed) {
  if (problem.device() != Device::gpu || !has_role(call.plan().signature(), Role::weight) || !timed.cold_weights)
    return 1;
  const int copies = problem.rotation().copies;
  // Another piece of a dispatch may take this batch size.
  if (pipeline.first.size() > 1 || pipeline.second.size() > 1) pipeline.copies_launched = 0;
  for (int copy = pipeline.copies_launched; copy < copies; ++copy) call.launch(copy);
  for (const PlannedStep& step : call.plan().steps) step.tier->state(problem, copies - 1);
  pipeline.copies_launched = copies;
  return copies;
}

// No more than stay in the L2 from one turn to the next, with all the weights that pass through it meanwhile.
int places_for(const Call& call, const Resident& problem) {
  if (problem.device() != Device::gpu) return 1;
  const Signature& signature = call.plan().signature();
  int64_t bytes = 0;
  for (const TensorSpec& spec : signature) {
    if (spec.role == Role::weight || spec.role == Role::in_out || &spec == first_input(signature))
      bytes += spec.shape.rows * spec.shape.stride_bytes();
  }
  return static_cast<int>(std::clamp<int64_t>(gpu::l2_bytes() / 6 / bytes, 1, most_places));
}

}  // namespace

TimedCalls::TimedCalls(Pipeline& pipeline, Resident& problem, const TimedCase& timed, SharedBuffers& buffers)
    : device_(problem.device()),
      timed_(timed),
      call_(CallPlan(pipeline, problem, timed.which), problem),
      copies_(ready_copies(pipeline, call_, problem, timed)),
      places_(places_for(call_, problem)) {
  call_.load_tokens(0);
  for (const PlannedStep& step : call_.plan().steps) {
    for (const TensorSpec& spec : step.terms.signature) {
      if (spec.shape.columns == 0 || !spec.offered) continue;
      if (spec.role == Role::output) placed_[&spec] = &buffers.places(device_, spec.name, spec.shape, places_, false);
      if (spec.role != Role::in_out && &spec != first_input(call_.plan().signature())) continue;
      const View contents = call_.tensor(spec.name);
      const bool produced = timed.method == Method::behind_producer;
      placed_[&spec] = &buffers.places(device_, spec.name, contents, places_, true);
      fed_.insert(fed_.begin(),
                  {&spec, placed_[&spec],
                   produced ? &buffers.places(device_, spec.name + " source", contents, 1, true) : nullptr});
    }
  }
  call_.place = [this](Batch& batch, bool /*is_first*/) {
    for (size_t i = 0; i < batch.signature->size(); ++i) {
      if (const auto found = placed_.find(&(*batch.signature)[i]); found != placed_.end())
        batch.views[i] = found->second->at(place_);
    }
  };
  // Allocating and loading kernels must be over before a capture.
  if (problem.device() != Device::gpu) return;
  produce(0);
  launch(0, 0);
  gpu::synchronize();
}

void TimedCalls::produce(int place) const {
  for (const Fed& fed : fed_) {
    if (fed.source != nullptr) gpu::produce(fed.places->at(place), fed.source->at(0), timed_.which.settings.pdl);
  }
}

void TimedCalls::restore() const {
  for (const Fed& fed : fed_) {
    for (int place = 0; fed.spec->role == Role::in_out && place < places_; ++place)
      copy(device_, fed.places->at(place), call_.tensor(fed.spec->name));
  }
}

void TimedCalls::launch(int copy, int place) {
  if (timed_.empty_kernel) return gpu::launch_empty(timed_.which.settings.pdl);
  place_ = place;
  call_.launch(copy);
}

void TimedCalls::cool() const {
  if (copies_ > 1) gpu::empty_l2();
}

Chain::Chain(Pipeline& pipeline, Resident& problem, const TimedCase& timed, Bench& bench)
    : device_(problem.device()),
      calls_(pipeline, problem, timed, bench.buffers),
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
  calls_.restore();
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

SpanReply measure_spans(Pipeline& pipeline, Resident& problem, const TimedCase& timed) {
  constexpr int count = 26;
  SharedBuffers buffers;
  TimedCalls calls(pipeline, problem, timed, buffers);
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
