// Takes the tiers of one fixture through the probes.
#pragma once

#include "verify/engine/subject.h"

namespace routerlab::probes {

// Afterwards the worker holds no fixture that can be used.
void run_probes(const References& references, const std::vector<Subject*>& subjects, const VerifySettings& settings,
                WorkerClient& worker);

}  // namespace routerlab::probes
