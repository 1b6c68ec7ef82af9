// The worker's side of profiling (docs/profiling.md). All times are microseconds for one call.
#pragma once

#include "runtime/timing_requests.h"
#include "runtime/worker/call.h"
#include "runtime/worker/gpu_timing.h"

namespace routerlab {

// Many calls in one untraced graph, rotating through the copies of the weights.
class Chain {
 public:
  Chain(Pipeline& pipeline, const CallPlan& plan, ResidentFixture& fixture, bool behind_producer);
  double replay();

 private:
  Call call_;
  Buffer source_;  // that the producer reads
  int calls_ = 0;
  std::unique_ptr<gpu::Graph> graph_;
  std::unique_ptr<gpu::Graph> producers_alone_;
};

SpanReply measure_spans(Pipeline& pipeline, const CallPlan& plan, ResidentFixture& fixture);

std::vector<double> measure_host_times(const CallPlan& plan, ResidentFixture& fixture, double budget_seconds);

}  // namespace routerlab
