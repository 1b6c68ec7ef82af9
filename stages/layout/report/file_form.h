// Both commands write the format routerlab-layout, with the same keys. docs/parallelism.md describes it.
#pragma once

#include "core/results/details.h"

namespace routerlab {

void to_layout_file(Json& file);
// Also takes released files, which have no `written_by`, and few of the common form's keys.
void from_layout_file(Json& file);

}  // namespace routerlab
