// The picture of which batch sizes give each tier the same bits, and which kernels ran there.
#pragma once

#include "core/results/verify_results.h"

namespace routerlab {

// As SVG, with the fixture's `name` in its title. Empty if no tier ran at two batch sizes.
std::string invariance_map(const VerifyRun& run, const Environment& environment, const std::string& name);

}  // namespace routerlab
