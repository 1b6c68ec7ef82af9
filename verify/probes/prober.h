// Takes the tiers of one fixture through the probes.
#pragma once

#include "verify/engine/subject.h"

namespace routerlab::probes {

void run_probes(const Trial& fixture, const std::vector<Subject*>& subjects);

}  // namespace routerlab::probes
