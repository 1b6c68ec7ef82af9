// The least time that the card could take over the work of a call.
#pragma once

#include "core/results/profile_results.h"

namespace routerlab {

// Sets the limit of each GPU timing, if the run has ceilings.
void add_limits(ProfileRun& run);

}  // namespace routerlab
