// The norm on the CPU, with the bits of kernels/norm/norm.h.
#pragma once

#include "kernels/norm/norm_problem.h"

namespace routerlab::kernels {

void cpu_norm(const NormProblem& problem);

}  // namespace routerlab::kernels
