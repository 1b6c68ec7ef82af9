// Runs every check of every tier on one trial.
#pragma once

#include "verify/engine/tier_verifier.h"

namespace routerlab {

struct Verification {
  VerifyRun run;
  std::vector<TierOutputs> outputs;  // of each tier that ran
};

// The fixture's summary and the run's details are left to the caller.
Verification verify_trial(Trial& trial, const std::vector<ListedTier>& tiers, const VerifySettings& settings,
                          WorkerClient& worker);

}  // namespace routerlab
