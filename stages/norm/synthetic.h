// A seeded stand-in, for a fixture that has no norm.
#pragma once

#include "core/model/norm.h"

namespace routerlab::norm {

// `like` gives H, the types and the settings. A token's values depend on its number and the seed, on any machine.
Norm synthesize(const Norm& like, int64_t first, int64_t count, uint64_t seed);

}  // namespace routerlab::norm
