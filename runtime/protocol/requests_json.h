#pragma once

#include "core/results/timing_json.h"
#include "runtime/protocol/launches.h"
#include "runtime/protocol/timing_requests.h"

namespace routerlab {

ROUTERLAB_JSON(View, dtype, rows, columns, stride)
ROUTERLAB_JSON(TensorSpec, name, role, shape, per_token, is_vector, strided, offered, label, last_axis, is_packed,
               any_length)
ROUTERLAB_JSON(Problem, settings, tensors, rewrites, weight_share)
ROUTERLAB_JSON(TierInfo, stage, device, batch_invariant, unavailable, preconditions, files, other_steps, warnings)
ROUTERLAB_JSON(LaunchSettings, dtypes, row_stride, pdl, row_gap, input_offset)
ROUTERLAB_JSON(Launches, count, tokens, condition, poisoned, watch_guards, watch_inputs, first_row)
ROUTERLAB_JSON(Case, tier, stage, batch_size, settings)
ROUTERLAB_JSON(Returned, rows, declarations)
ROUTERLAB_JSON(RunReply, outputs, launches, ends, stage, signature, used_own_memory, overruns, changed_inputs)
ROUTERLAB_JSON(FirstCallReply, modules_loaded, cost_ms)
ROUTERLAB_JSON(TimedCase, which, method, cold_weights, empty_kernel)
ROUTERLAB_JSON(Replay, microseconds, clock_mhz)
ROUTERLAB_JSON(SpanReply, microseconds, kernels, kernel_times, from_graph)
ROUTERLAB_JSON(GpuWatch, longest_pause_us, processes, rated_mhz)
ROUTERLAB_JSON(Rotation, copies, bytes)

}  // namespace routerlab
