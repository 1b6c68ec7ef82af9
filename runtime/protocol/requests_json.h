#pragma once

#include "core/results/json.h"
#include "runtime/protocol/launches.h"
#include "runtime/protocol/requests.h"

namespace routerlab {

ROUTERLAB_JSON(TierInfo, stage, device, batch_invariant, unavailable, preconditions, files)
ROUTERLAB_JSON(LaunchSettings, logits_dtype, row_stride, pdl, row_gap, input_offset)
ROUTERLAB_JSON(Launches, count, tokens, condition, poisoned, watch_guards, watch_inputs, first_row)
ROUTERLAB_JSON(Case, tier, stage, batch_size, settings)
ROUTERLAB_JSON(RunReply, stage, logits_dtype, used_own_memory, overruns, changed_inputs)
ROUTERLAB_JSON(FirstCallReply, modules_loaded, cost_ms)

}  // namespace routerlab
