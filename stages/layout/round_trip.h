// One MoE layer with its ranks as slices: layout, dispatch, a second layout on each rank, the experts, and combine.
#pragma once

#include "stages/layout/trial.h"
#include "verify/engine/subject.h"

namespace routerlab {

// Each call is judged as in a case, and the result must have the bits that it has on one rank.
void audit_round_trips(Subject& subject, const LayoutTrial& trial);

}  // namespace routerlab
