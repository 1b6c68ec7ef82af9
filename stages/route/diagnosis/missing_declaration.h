// Finds the declaration, if any, under which failing outputs would pass.
#pragma once

#include "stages/route/judge/judge.h"

namespace routerlab {

// A sentence that names it, or nothing. The verdict stays a failure until it is really declared.
std::string missing_declaration(const Truth& truth, const Outputs& outputs, bool is_recording);

}  // namespace routerlab
