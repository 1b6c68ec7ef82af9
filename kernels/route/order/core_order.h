// The order of additions for routers that tensor cores cannot take. The GPU's CUDA cores and the CPU both follow it.
//
//   lane:  every 16th column, left to right from zero; each product is rounded to fp32 before it is added
//   logit: lane l takes lane l + 8, then l + 4, l + 2 and l + 1; then the bias
#pragma once

namespace routerlab::canonical {

constexpr int core_lanes = 16;

}  // namespace routerlab::canonical
