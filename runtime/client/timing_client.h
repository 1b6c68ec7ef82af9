// The profiler's requests to the worker.
#pragma once

#include "runtime/client/worker_client.h"
#include "runtime/protocol/timing_requests.h"

namespace routerlab {

class TimingClient {
 public:
  explicit TimingClient(WorkerClient& worker) : worker_(worker) {}

  Rotation rotation();
  int build_chain(const TimedCase& timed);
  Replay replay_chain(int chain);
  void drop_chains();
  SpanReply spans(const TimedCase& timed);
  GpuWatch watch_gpu(bool count_processes);
  Ceilings ceilings();

 private:
  WorkerClient& worker_;
};

}  // namespace routerlab
