// The probes of the norm, the router and the alignment, each brought to the prologue's inputs (docs/prologue.md).
#pragma once

#include "stages/prologue/trial.h"
#include "verify/probes/probe.h"

namespace routerlab::prologue {

std::vector<probes::Probe> all_probes();

// A norm with the types and settings of `like`, whose result is close to `rows`.
Norm norm_that_gives(const Matrix& rows, const Norm& like);

}  // namespace routerlab::prologue
