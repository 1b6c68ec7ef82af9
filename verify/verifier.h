// Runs every check of every tier on one fixture.
#pragma once

#include <set>

#include "fixtures/fixture.h"
#include "runtime/tier_list.h"
#include "verify/dispatch_audit.h"

namespace routerlab {

struct VerifySettings {
  std::vector<int64_t> batch_sizes;
  std::set<Check> checks;
  std::optional<Stage> stage;
  LaunchSettings launch;
  bool quick = false;
  bool require_invariant = false;
  bool keep_outputs = false;  // of every batch size, for --save-outputs
  std::vector<KernelExpectation> expected_kernels;
  bool later_chunk = false;  // of a fixture: only each tier's main case runs

  bool wants(Check check) const { return checks.contains(check); }
};

struct Verification {
  VerifyRun run;
  std::vector<Recording> outputs;  // of each tier that ran
};

// The fixture's summary is left to the caller.
Verification verify_fixture(const Fixture& fixture, const std::vector<ListedTier>& tiers,
                            const VerifySettings& settings, WorkerClient& worker);

}  // namespace routerlab
