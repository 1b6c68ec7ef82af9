#pragma once

#include "core/json.h"
#include "runtime/requests.h"

namespace routerlab {

ROUTERLAB_JSON(TierInfo, stage, device, batch_invariant, unavailable)
ROUTERLAB_JSON(LaunchSettings, logits_dtype, row_stride, pdl)
ROUTERLAB_JSON(Case, tier, stage, batch_size, settings)
ROUTERLAB_JSON(RunReply, stage, logits_dtype, used_own_memory, overruns)
ROUTERLAB_JSON(FirstCallReply, modules_loaded, cost_ms)

}  // namespace routerlab
