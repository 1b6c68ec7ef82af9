// Finds the known mistake, if any, that explains wrong outputs.
#pragma once

#include "stages/route/judge/judge.h"

namespace routerlab {

struct Diagnosis {
  FaultKind kind = FaultKind::unknown;
  std::string sentence;  // empty if nothing is known beyond the kind
};

// It must give the values of the rows that failed, where the right reference does not, and those of the rows that
// passed too. `is_gate` leaves out mistakes of the product.
std::optional<Diagnosis> find_mistake(const Truth& truth, const Outputs& outputs, const Judgement& judgement,
                                      bool is_gate);

}  // namespace routerlab
