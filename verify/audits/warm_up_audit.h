// Finds the batch sizes whose first call, after a tier's declared warm-up, still compiles or loads something.
#pragma once

#include "runtime/client/worker_client.h"
#include "verify/engine/tally.h"

namespace routerlab {

// In a new process with empty JIT caches. `cases` are one tier's, in rising order.
void audit_warm_up(const std::vector<Case>& cases, const WorkerClient& worker, TierResult& result, Tally& tally);

}  // namespace routerlab
