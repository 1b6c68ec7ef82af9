// The router's files call a difference's values logits, and hold every key, with null for what was not measured.
#pragma once

#include "core/results/details.h"

namespace routerlab {

void to_router_file(Json& file);
void from_router_file(Json& file);

}  // namespace routerlab
