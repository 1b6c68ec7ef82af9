// The parameters `plan` and `pdl` of the tiers that follow a plan.
#pragma once

#include "kernels/route/plan/plan.h"
#include "runtime/plugins/built_in.h"

namespace routerlab {

struct PlanChoice {
  std::optional<kernels::Plan> fixed;  // else the tuning table chooses
  bool constants_may_change = false;
};

// With `kernel`, only its plans can be named. It also refuses a tuning table that could not be read.
PlanChoice take_plan_choice(TierParameters& parameters, std::optional<kernels::PlanKernel> kernel = std::nullopt);

}  // namespace routerlab
