// The worker's side of verification: running a case, listing its kernels, and watching its first call.
#pragma once

#include "runtime/worker/call.h"

namespace routerlab {

RunReply run_case(const CallPlan& plan, ResidentFixture& fixture, int64_t launches);

std::vector<KernelLaunch> list_kernels(const CallPlan& plan, ResidentFixture& fixture);

// Does each tier's declared warm-up. `smallest` is the smallest case that the pipeline takes.
void warm_up(const Pipeline& pipeline, ResidentFixture& fixture, const Case& smallest);

FirstCallReply watch_first_call(const CallPlan& plan, ResidentFixture& fixture);

}  // namespace routerlab
