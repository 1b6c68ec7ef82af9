// The work of a call, and the least time that the card could take over it.
#pragma once

#include "core/results/profile_results.h"

namespace routerlab {

// Sets `bytes` and `flops`, from the timing's stage and batch size. Each input and output counts once.
void count_work(Timing& timing, const RouterSpec& spec, DType logits_dtype);

// Sets the limit of each GPU timing, if the run has ceilings.
void add_limits(ProfileRun& run);

}  // namespace routerlab
