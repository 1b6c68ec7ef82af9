// Each step of a layer as the profiler launches it: on the rank that has most to do in that step.
#pragma once

#include "runtime/client/composite.h"
#include "stages/layer/chain.h"

namespace routerlab::layer {

// Tiers are timed in turn on one problem, so all get the inputs that the built-in steps before them give.
class TimedParts {
 public:
  explicit TimedParts(const Layer& layer) : layer_(layer) {}

  std::vector<Variant> variants() const;
  std::optional<Part> part(WorkerClient& worker, const Lineup& lineup, const Case& which);

 private:
  struct Inputs {
    int64_t batch_size = 0;
    ExpertPlacement placed;
    Matrix normed;
    RoutedTokens batch;
    Arrival busiest;  // with its tables
  };
  struct Launch {
    std::shared_ptr<Workload> workload;
    int64_t rows = 0;
  };

  void prepare(WorkerClient& worker, int64_t batch_size, const ExpertPlacement& placed);
  Launch launch_of(Step step, bool by_slot) const;
  Part exchanged(const Seat& exchange, Step step, bool by_slot) const;

  const Layer& layer_;
  Inputs inputs_;
  std::map<std::pair<Step, bool>, Launch> launches_;  // on those inputs
  std::map<std::string, bool> gives_slots_;           // for each tier of the experts
};

}  // namespace routerlab::layer
