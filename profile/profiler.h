// Times every tier on one workload (docs/profiling.md).
#pragma once

#include "core/results/profile_results.h"
#include "runtime/client/tier_list.h"
#include "runtime/client/workload.h"

namespace routerlab {

struct ProfileSettings {
  const StageInfo* stage = nullptr;
  std::vector<int64_t> batch_sizes;
  std::optional<std::string> step;
  LaunchSettings launch;
  std::vector<Method> methods;  // for GPU tiers
  std::string baseline;         // empty for the usual one
  bool quick = false;
  bool cold_weights = true;
  int rounds = 0;  // or 0 to let a pilot decide
};

// The fixture's summary and the run's details are left to the caller.
ProfileRun profile_workload(Workload& workload, const std::vector<ListedTier>& tiers, const ProfileSettings& settings,
                            WorkerClient& worker);

}  // namespace routerlab
