// All that the command of any rank but 0 does: it lends rank 0 a worker, and ends when it is told to.
#pragma once

#include "core/support/error.h"
#include "runtime/client/ranks/link.h"

namespace routerlab {

// Returns rank 0's exit code, or machine_unable if rank 0 is lost.
ExitCode follow_rank_zero(const RankPlace& place, double timeout_seconds);

// Says how it ended, if there was one.
std::string stop_worker(std::optional<ChildProcess>& worker, double patience_seconds);

}  // namespace routerlab
