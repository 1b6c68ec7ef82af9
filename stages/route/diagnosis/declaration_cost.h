// What a tier that passes owes to its declarations.
#pragma once

#include "stages/route/judge/judge.h"

namespace routerlab {

// Those without which these right outputs would fail, such as "bf16 logits". A returned type counts as declared.
std::vector<std::string> needed_declarations(const Truth& truth, const Outputs& outputs);

}  // namespace routerlab
