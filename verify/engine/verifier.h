// Runs every check of every tier on one fixture.
#pragma once

#include "fixtures/fixture.h"
#include "runtime/client/tier_list.h"
#include "verify/engine/settings.h"

namespace routerlab {

struct Verification {
  VerifyRun run;
  std::vector<Recording> outputs;  // of each tier that ran
};

// The fixture's summary is left to the caller.
Verification verify_fixture(const Fixture& fixture, const std::vector<ListedTier>& tiers,
                            const VerifySettings& settings, WorkerClient& worker);

}  // namespace routerlab
