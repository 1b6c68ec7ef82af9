// The residual add and RMSNorm that feed the router. Both work in place, in fp32:
//
//   s = x + residual, rounded to the type of x, and stored in residual
//   x = s * (1 / sqrt(mean(s^2) + epsilon)) * ((gain_offset + gain) * scale), rounded once
#pragma once

#include "core/tensor/view.h"

namespace routerlab::kernels {

// x and residual are [M, H] of one floating type, each with any stride and alignment. Without a residual, s is x.
// gain is [1, H] of any floating type.
struct NormProblem {
  View x, residual, gain;
  float epsilon = 0, gain_offset = 0, scale = 1;
  bool gain_may_change = false;  // the kernels ahead may still write it, so it is not read early
  View read_next;                // optional: rows for the next kernel, which a small batch prefetches into the L2
};

}  // namespace routerlab::kernels
