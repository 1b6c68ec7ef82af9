// Why two sides sent a token to different experts.
#pragma once

#include "stages/route/recordings/recorded_layer.h"
#include "stages/route/recordings/recording_comparison.h"

namespace routerlab {

// One for each of these rows, with the row as its token. Without `two_inputs`, only a tie can be named, and both
// choices are held against whichever input there is.
std::vector<RouteFlip> explain_flips(const RecordedRows& first, const RecordedRows& second,
                                     const std::vector<int64_t>& rows, bool two_inputs);

}  // namespace routerlab
