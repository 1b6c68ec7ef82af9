// A rough model of a plan's time. It chooses where the tuning table is silent, and spares the tuner the hopeless plans.
#pragma once

#include "kernels/route/plan/plan.h"

namespace routerlab::kernels {

double estimated_microseconds(const Plan& plan, const PlanCase& which, const PlanDevice& device);

// The plans that fit, the quickest first by that model.
std::vector<Plan> ranked_plans(const PlanCase& which, const PlanDevice& device);

// The first of those, or the first of that kernel's if it has any. Quick enough to call at every launch.
Plan likeliest_plan(const PlanCase& which, const PlanDevice& device, std::optional<PlanKernel> kernel);

// Plans change only at these batch sizes: two from one power of two to the next, and eight from 512 up.
int64_t rounded_batch_size(int64_t tokens);

}  // namespace routerlab::kernels
