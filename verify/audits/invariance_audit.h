// Whether a token's bits depend on how it is batched (docs/audits.md).
#pragma once

#include "verify/engine/subject.h"

namespace routerlab {

// Afterwards the worker holds no fixture that can be used.
void audit_invariance(const References& references, const std::vector<Subject*>& subjects, WorkerClient& worker);

}  // namespace routerlab
