// The worker's side of verification: listing a case's kernels, and watching its first call.
#pragma once

#include "runtime/worker/call.h"

namespace routerlab {

// Of one call at each size.
std::vector<std::vector<KernelLaunch>> list_kernels(const Pipeline& pipeline, Resident& problem, Case which,
                                                    const std::vector<int64_t>& batch_sizes);

// Does each tier's declared warm-up. `smallest` is the smallest case that the pipeline takes. Where the problem is one
// whole batch, it returns the sizes and launches none.
std::vector<int64_t> warm_up(const Pipeline& pipeline, Resident& problem, const Case& smallest);

FirstCallReply watch_first_call(const CallPlan& plan, Resident& problem);

}  // namespace routerlab
