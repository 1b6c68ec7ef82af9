// The worker's side of profiling (docs/profiling.md). All times are microseconds for one call.
#pragma once

#include "runtime/protocol/timing_requests.h"
#include "runtime/worker/call.h"
#include "runtime/worker/timing/gpu_timing.h"
#include "runtime/worker/timing/shared_buffers.h"

namespace routerlab {

// What the timers of one batch size share.
struct Bench {
  SharedBuffers buffers;
  std::map<const Places*, std::unique_ptr<gpu::Graph>> producers_alone;  // by the input that they write
};

// One case on the shared buffers. Call 0 warms everything but the other copies of the weights.
class TimedCalls {
 public:
  TimedCalls(Pipeline& pipeline, Resident& problem, const TimedCase& timed, SharedBuffers& buffers);
  TimedCalls(const TimedCalls&) = delete;
  TimedCalls& operator=(const TimedCalls&) = delete;

  const Places& input() const { return *fed_.back().places; }
  int places() const { return places_; }

  void produce(int place) const;
  void launch(int copy, int place);
  void launch_numbered(int number) { launch(number % copies_, number % places_); }
  // Gives the tensors that calls write in place their first values again.
  void restore() const;
  // Under cold weights, empties the L2.
  void cool() const;

 private:
  // The first input, and each tensor that is written in place.
  struct Fed {
    const TensorSpec* spec;
    const Places* places;
    const Places* source;  // that the producer reads, or null
  };

  Device device_;
  TimedCase timed_;
  Call call_;
  int copies_;
  int places_;
  std::vector<Fed> fed_;  // with the first input last, since its producer is the one just ahead of the call
  std::map<const TensorSpec*, const Places*> placed_;
  int place_ = 0;
};

// Many calls, timed as a whole: in an untraced graph, or by the host's clock.
class Chain {
 public:
  Chain(Pipeline& pipeline, Resident& problem, const TimedCase& timed, Bench& bench);
  Replay replay();

 private:
  void capture(bool behind_producer, Bench& bench);
  double time_by_host(int calls);

  Device device_;
  TimedCalls calls_;
  int count_;
  std::unique_ptr<gpu::Graph> lead_in_, graph_;
  gpu::Graph* producers_alone_ = nullptr;
};

SpanReply measure_spans(Pipeline& pipeline, Resident& problem, const TimedCase& timed);

}  // namespace routerlab
