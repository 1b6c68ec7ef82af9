// Sets a layer's output beside that of the model's own block, where the fixture has recorded it.
#pragma once

#include "stages/layer/chain.h"

namespace routerlab::layer {

// A line, or nothing without such a recording. It is no verdict: each step has been judged against FP64.
std::string against_recording(const Layer& layer, const Pass& pass);

}  // namespace routerlab::layer
