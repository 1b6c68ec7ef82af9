#include "stages/route/tiers/plan_choice.h"

#include "core/support/names.h"
#include "kernels/route/plan/tuning_table.h"

namespace routerlab {

PlanChoice take_plan_choice(TierParameters& parameters, std::optional<kernels::PlanKernel> kernel) {
  if (const std::string& error = kernels::active_tuning_table().error(); !error.empty())
    throw bad_input("ROUTERLAB_TUNING: {}", error);
  const std::optional<std::string> pdl = parameters.take_text("pdl");
  if (pdl && *pdl != "safe") throw bad_input("this tier has no pdl '{}'. Give pdl=safe, or leave it out", *pdl);
  const std::optional<std::string> name = parameters.take_text("plan");
  if (!name) return {std::nullopt, pdl.has_value()};
  std::vector<std::string> names;
  for (const kernels::Plan& plan : kernels::all_plans()) {
    if (kernel.value_or(plan.kernel) != plan.kernel) continue;
    if (names.emplace_back(kernels::plan_name(plan)) == *name) return {plan, pdl.has_value()};
  }
  throw bad_input("this tier has no plan '{}'. It has {}", *name, join(names, ", "));
}

}  // namespace routerlab
