// The norm's own probes. docs/norm.md has the table.
#pragma once

#include "verify/probes/probe.h"

namespace routerlab::norm {

// They keep the norm's types and settings, which a tier may have compiled in.
std::vector<probes::Probe> own_probes();

std::unique_ptr<probes::Examiner> examiner_for(const Trial& ordinary);

}  // namespace routerlab::norm
