// Names the mistake behind a norm's wrong values, by making each known one in FP64 and seeing which gives them.
#pragma once

#include "stages/norm/judge.h"

namespace routerlab::norm {

// Takes what judge_outputs took, and what it found.
Diagnosis find_mistake(const Norm& norm, std::span<const uint8_t> answers, const Returned& returned,
                       const Judgement& judgement);

}  // namespace routerlab::norm
