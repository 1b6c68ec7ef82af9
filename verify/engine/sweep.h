// The routers of --sweep.
#pragma once

#include "core/model/presets.h"

namespace routerlab {

// Awkward shapes, and then one preset for each distinct shape and rule.
std::vector<Preset> sweep_shapes();

}  // namespace routerlab
