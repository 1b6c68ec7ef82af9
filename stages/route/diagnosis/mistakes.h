// Finds the known mistake, if any, that explains wrong outputs.
#pragma once

#include "stages/route/judge/judge.h"

namespace routerlab {

// It must give the values of the rows that failed, where the right reference does not, and those of the rows that
// passed too. `is_gate` leaves out mistakes of the product.
std::optional<Diagnosis> find_mistake(const Truth& truth, const Outputs& outputs, const RouteJudgement& judgement,
                                      bool is_gate);

}  // namespace routerlab
