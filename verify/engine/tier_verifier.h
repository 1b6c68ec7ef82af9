// Takes one tier through its cases on the fixture, or one recording through the checks that need no launch.
#pragma once

#include "verify/engine/subject.h"

namespace routerlab {

// What a tier returned for every token. Only a stage that is per token has them.
struct TierOutputs {
  std::string name;
  Returned main;
  std::vector<int64_t> batch_sizes;       // that ran
  std::map<int64_t, Returned> differing;  // where they gave other bits, and the settings keep outputs
};

TierOutputs verify_tier(Subject& subject, Trial& trial);
TierOutputs verify_recording(Subject& subject, Trial& trial, const ListedTier& tier);

}  // namespace routerlab
