// A combine whose expert rows pass 2^31 elements, for the probe large-offsets.
#pragma once

#include "stages/layout/trial.h"
#include "verify/probes/probe.h"

namespace routerlab {

// Extends the engine's probe, which covers only inputs whose rows may lie apart.
void add_long_combine(probes::Probe& large_offsets);

}  // namespace routerlab
