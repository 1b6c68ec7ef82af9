// Names the mistake behind wrong outputs, by making it in FP64 and finding the same values.
#pragma once

#include "stages/experts/judge.h"

namespace routerlab::experts {

Diagnosis find_mistake(const Question& question, const Returned& outputs, int64_t batch_size,
                       const Judgement& judgement);

}  // namespace routerlab::experts
