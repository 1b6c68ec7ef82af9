#pragma once

#include "core/results/json.h"
#include "runtime/protocol/layout_requests.h"

namespace routerlab {

ROUTERLAB_JSON(ExpertPlacement, experts, ranks, placement)
ROUTERLAB_JSON(RowFormat, dtype, hidden, padded, stride)
ROUTERLAB_JSON(LayoutShape, placed, rank, tokens, top_k, rows)
ROUTERLAB_JSON(LayoutTierInfo, device, unavailable, steps, versions)
ROUTERLAB_JSON(LayoutCase, tier, step, shape, pdl)
ROUTERLAB_JSON(LayoutReply, declined, overruns)

}  // namespace routerlab
