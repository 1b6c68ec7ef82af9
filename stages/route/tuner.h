// Finds the quickest plan of the tier `auto` at each batch size, by timing the likeliest few behind a producer.
#pragma once

#include "kernels/route/plan/tuning_table.h"
#include "profile/profiler.h"

namespace routerlab {

struct Tuned {
  kernels::TuningRow best;
  std::optional<kernels::TuningRow> runner_up;
};

// Each batch size is first rounded up to one at which plans can change.
std::vector<Tuned> tune_router(Workload& workload, const RouterSpec& spec, ProfileSettings settings,
                               WorkerClient& worker);

}  // namespace routerlab
