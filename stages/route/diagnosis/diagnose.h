// From a router's wrong outputs alone: a known mistake, or else what the failed checks suggest.
#pragma once

#include "stages/route/judge/judge.h"

namespace routerlab {

Diagnosis diagnose(const Truth& truth, const Outputs& outputs, const RouteJudgement& judgement, bool is_gate);

}  // namespace routerlab
