// Finds the batch sizes whose first call, after a tier's declared warm-up, still compiles or loads something.
#pragma once

#include "verify/engine/subject.h"

namespace routerlab {

// In a new process with empty JIT caches. `cases` are in rising order.
void audit_warm_up(Subject& subject, Workload& workload, const std::vector<Case>& cases);

}  // namespace routerlab
