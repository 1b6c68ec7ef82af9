// Comparing two sides token by token and layer by layer, and finding what caused each flip.
#pragma once

#include "stages/route/recordings/recorded_layer.h"
#include "stages/route/recordings/recording_comparison.h"

namespace routerlab {

// A fixture is read a range at a time. Throws bad_input if the sides are of different shapes, or have no token to
// compare.
Disagreement compare_sides(const RecordedSide& first, const RecordedSide& second);

}  // namespace routerlab
