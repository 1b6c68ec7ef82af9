// Launching a case to see what it returns, plainly or under a condition that makes a race show.
#pragma once

#include "runtime/worker/call.h"

namespace routerlab {

// The fixture's router must already lie where the condition wants it.
RunReply run_case(const CallPlan& plan, Resident& problem, const Launches& launches);

}  // namespace routerlab
