// The profiler's requests to the worker.
#pragma once

#include "runtime/timing_requests.h"
#include "runtime/worker_client.h"

namespace routerlab {

class TimingClient {
 public:
  explicit TimingClient(WorkerClient& worker) : worker_(worker) {}

  Rotation rotation();
  int build_chain(const Case& which, Method method);
  double replay_chain(int chain);
  void drop_chains();
  SpanReply spans(const Case& which);
  std::vector<double> host_times(const Case& which, double budget_seconds);

 private:
  WorkerClient& worker_;
};

}  // namespace routerlab
