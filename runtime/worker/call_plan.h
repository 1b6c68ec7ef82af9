// Which tiers take a case, and with what shapes. It allocates nothing.
#pragma once

#include "runtime/worker/open_tiers.h"

namespace routerlab {

struct PlannedStep {
  OpenTier* tier = nullptr;
  std::string name;
  Terms terms;

  Batch shapes(const Case& which) const;
};

struct CallPlan {
  CallPlan(const Pipeline& pipeline, const Resident& problem, const Case& asked);

  Case which;
  std::string declined;            // why no tier takes it
  std::vector<PlannedStep> steps;  // a second one only where it can be needed
  bool second_named = false;

  const Signature& signature() const { return steps.front().terms.signature; }
};

}  // namespace routerlab
