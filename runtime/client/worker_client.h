// A command's handle on the worker: the one process that holds every tier and the GPU. A tier that crashes or hangs
// takes only the worker down, and the next request starts another.
#pragma once

#include <memory>

#include "runtime/client/process.h"
#include "runtime/protocol/launches.h"
#include "runtime/protocol/timing_requests.h"

namespace routerlab {

struct Message;

// A Python process that offers itself as a worker, for the functions that exist only in it.
struct Caller {
  int socket = -1;
  std::vector<std::string> tiers;
};

struct WorkerOptions {
  bool python = false;
  double timeout_seconds = 600;  // for one request
  Variables variables;
  Caller caller;
  bool caller_hosts_all = false;

  // Tiers that are timed in turn must share a process.
  WorkerOptions in_one_process() && {
    caller_hosts_all = true;
    return std::move(*this);
  }
};

class WorkerClient {
 public:
  explicit WorkerClient(WorkerOptions options);
  ~WorkerClient();
  WorkerClient(const WorkerClient&) = delete;
  WorkerClient& operator=(const WorkerClient&) = delete;

  // Without waiting for it, so that it can set up CUDA while the command does something else.
  void start();
  // The next request gets a new process, unless the caller is the worker.
  void retire();

  // This worker, or the caller if the tier lives there.
  WorkerClient& host_of(const std::string& tier);
  bool is_caller() const { return is_caller_; }

  // For the requests that follow. It is sent with the first of them, unless the worker has it.
  WorkerClient& on(std::shared_ptr<const Problem> problem);

  // Another worker with the same options, and these variables besides.
  std::unique_ptr<WorkerClient> sibling(const Variables& variables) const;

  TierInfo open(const std::string& tier, const StageInfo& stage);
  Environment environment();

  // Why the tier does not take this case, or nothing.
  std::string declines(const Case& which);
  RunReply run(const Case& which, const Launches& launches);
  // The kernels of one call at each size, by CUPTI. Each size must have run, so that no compiling is listed.
  std::vector<std::vector<KernelLaunch>> kernels(const Case& which, const std::vector<int64_t>& batch_sizes);

  // Returns the sizes of the warm-up that are left to launch, since each needs a problem of its own.
  std::vector<int64_t> warm_up(const Case& which);
  FirstCallReply first_call(const Case& which);

  Rotation rotation();
  // Chains last until they are dropped, or the problem changes.
  int build_chain(const TimedCase& timed);
  Replay replay_chain(int chain);
  void drop_chains();
  SpanReply spans(const TimedCase& timed);
  GpuWatch watch_gpu(bool count_processes);
  Ceilings ceilings();

 private:
  template <class Fields>
  Message request(const char* verb, const Fields& fields);
  Message exchange(const Message& message, const std::vector<const Matrix*>& matrices = {});
  void greet();
  std::string stop(double patience_seconds);

  WorkerOptions options_;
  const bool is_caller_;
  std::unique_ptr<WorkerClient> caller_;
  std::unique_ptr<ChildProcess> process_;
  int socket_ = -1;
  bool ever_started_ = false;
  bool greeted_ = false;
  bool loaded_ = false;
  std::string python_failure_;
  std::shared_ptr<const Problem> problem_;
  Variables versions_;  // gathered over every process
};

}  // namespace routerlab
