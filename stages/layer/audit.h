// Verifies one layer tier: each batch size, and then what its bits depend on.
#pragma once

#include "stages/layer/trial.h"
#include "verify/engine/subject.h"

namespace routerlab::layer {

void audit_layer(Subject& subject, const LayerTrial& trial);

}  // namespace routerlab::layer
