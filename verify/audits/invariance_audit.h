// Whether a token's bits depend on how it is batched (docs/audits.md).
#pragma once

#include "verify/engine/subject.h"

namespace routerlab {

void audit_invariance(const Trial& trial, const std::vector<Subject*>& subjects);

}  // namespace routerlab
