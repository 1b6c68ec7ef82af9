// The experts' own probes. docs/experts.md has the table.
#pragma once

#include "verify/probes/probe.h"

namespace routerlab::experts {

std::vector<probes::Probe> own_probes();

}  // namespace routerlab::experts
