// Finds the steps at which a token's bits depend on the run or on the number of ranks, and why.
#pragma once

#include "stages/layer/gaps.h"
#include "stages/layer/results.h"

namespace routerlab::layer {

struct Sample {
  Itinerary way;  // pinned to the main pass
  Pass pass;
};

struct Reruns {
  std::map<Step, Dependence> dependences;
  bool order_explains_experts = false;  // they were given their rows or tables in another order, which is allowed
  int table_orders = 1;
};

// `way` is that of the main pass, and is pinned to it.
class Experiments {
 public:
  Experiments(const Layer& layer, Chain& chain, WorkerClient& worker, const Itinerary& way)
      : layer_(layer), chain_(chain), worker_(worker), way_(way) {}

  // At the main batch size, and at any smaller one whose bits are not the main pass's and change when it runs again.
  Reruns of_runs(int runs, const std::map<int64_t, Sample>& smaller);
  // Each of the layer's placings against one rank. `known` tells which steps are hidden.
  std::vector<Dependence> of_ranks(const LayerDetails& known);

 private:
  void rerun(const Itinerary& way, const Pass& first, int runs, Reruns& found);
  int outputs_after_stable_align(const Itinerary& way, int runs);
  Pass pass_on(const ExpertPlacement& placed, bool forces_slots);
  std::string why_sums_differ(const ExpertPlacement& placed);

  const Layer& layer_;
  Chain& chain_;
  WorkerClient& worker_;
  const Itinerary way_;
};

}  // namespace routerlab::layer
