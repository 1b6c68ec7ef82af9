// The router's probes, and what they look for beyond right values.
#pragma once

#include "verify/probes/probe.h"

namespace routerlab::probes {

std::vector<Probe> route_probes();
std::unique_ptr<Examiner> route_examiner(const Probe& probe, Subject& subject, const Trial& ordinary);

}  // namespace routerlab::probes
