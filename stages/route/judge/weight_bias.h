// Rounding has no bias. So weights that all lean one way are wrong, though each is within its bounds.
#pragma once

#include "stages/route/judge/judge.h"

namespace routerlab {

// The mean relative error, if that is more than rounding explains. The ids must be valid.
std::optional<double> weight_bias(const Truth& truth, const Outputs& outputs);

// As `judge`, and then that test. It needs ordinary tokens, whose errors are independent.
RouteJudgement judge_with_bias(const Truth& truth, const Outputs& outputs, const Declaration& declared);
inline RouteJudgement judge_with_bias(const Truth& truth, const Outputs& outputs) {
  return judge_with_bias(truth, outputs, outputs.declaration);
}

// "0.5% too large".
std::string excess_text(double relative_error);

}  // namespace routerlab
