// Times every tier on one fixture (docs/profiling.md).
#pragma once

#include "core/results/profile_results.h"
#include "fixtures/fixture.h"
#include "runtime/client/tier_list.h"

namespace routerlab {

struct ProfileSettings {
  std::vector<int64_t> batch_sizes;
  std::optional<Stage> stage;
  LaunchSettings launch;
  std::vector<Method> methods;  // for GPU tiers
  std::string baseline;         // empty for the usual one
  bool quick = false;
  bool cold_weights = true;
  int rounds = 0;  // or 0 to let a pilot decide
};

// The fixture's summary is left to the caller.
ProfileRun profile_fixture(const Fixture& fixture, const Matrix& gate_logits, const std::vector<ListedTier>& tiers,
                           const ProfileSettings& settings, WorkerClient& worker);

}  // namespace routerlab
