#pragma once

#include "core/results/timing_json.h"
#include "runtime/protocol/requests_json.h"
#include "runtime/protocol/timing_requests.h"

namespace routerlab {

ROUTERLAB_JSON(TimedCase, which, method, cold_weights, empty_kernel)
ROUTERLAB_JSON(Replay, microseconds, clock_mhz)
ROUTERLAB_JSON(SpanReply, microseconds, kernels, kernel_times, from_graph)
ROUTERLAB_JSON(GpuWatch, longest_pause_us, processes, rated_mhz)
ROUTERLAB_JSON(Rotation, copies, bytes)

}  // namespace routerlab
