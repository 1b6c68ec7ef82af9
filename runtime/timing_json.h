#pragma once

#include "runtime/requests_json.h"
#include "runtime/timing_requests.h"

namespace routerlab {

ROUTERLAB_JSON(SpanReply, microseconds, kernels, from_graph)
ROUTERLAB_JSON(Rotation, copies, bytes)

}  // namespace routerlab
