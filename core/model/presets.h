// The routers of published models, as shapes and rules.
#pragma once

#include <string>
#include <vector>

#include "core/model/router_spec.h"

namespace routerlab {

struct Preset {
  std::string name;
  RouterSpec spec;
};

const std::vector<Preset>& presets();

// In any letter case. Throws bad_input, listing the names, for an unknown one.
const Preset& find_preset(std::string_view name);

}  // namespace routerlab
