// The check of a tier's backward pass against FP64 (docs/training.md).
#pragma once

#include "verify/engine/subject.h"

namespace routerlab {

void audit_gradients(Subject& subject, const Trial& trial);

}  // namespace routerlab
