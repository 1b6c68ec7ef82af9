// A stage that is made of other stages. Each of its tiers is several of theirs, which the command launches in turn.
#pragma once

#include "runtime/client/worker_client.h"
#include "runtime/client/workload.h"

namespace routerlab {

// One step of such a tier, as the worker is sent it.
struct Part {
  Case which;
  std::shared_ptr<Workload> workload;
  Device device = Device::cpu;
  std::vector<double> microseconds;  // in place of all that, for a step that several workers must take together
};

// The verifier leaves the launches to StageJudge::audit. The profiler times a part for each variant.
class Composite {
 public:
  virtual ~Composite() = default;

  // Opens every part, and tells of them as one tier.
  virtual TierInfo open(WorkerClient& worker, const std::string& tier) = 0;
  virtual Details details(const std::string& tier) const = 0;
  // Nothing if that tier has no such variant. The parts of one variant and batch size share their problem.
  virtual std::optional<Part> part(WorkerClient& worker, const Case& which) = 0;
};

}  // namespace routerlab
