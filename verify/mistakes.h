// Mistakes that router kernels are known to make, as variations of the reference (docs/probes.md).
#pragma once

#include "verify/judge.h"

namespace routerlab {

struct Diagnosis {
  FaultKind kind = FaultKind::unknown;
  std::string sentence;  // empty if nothing is known beyond the kind
};

// The first mistake under which the reference gives these outputs, on some rows that failed and some that did not.
// `is_gate` leaves out mistakes of the product.
std::optional<Diagnosis> find_mistake(const Truth& truth, const Outputs& outputs, const Findings& findings,
                                      bool is_gate);

}  // namespace routerlab
