// The norm on the GPU. A token's bits depend on H and the types, and never on M, its row, a stride or an alignment.
#pragma once

#include "kernels/common/launch.h"
#include "kernels/norm/norm_problem.h"

namespace routerlab::kernels {

// Quickest when every row, the gain's too, is aligned to 16 bytes, and a row of x is a multiple of 16 bytes up to
// 32 KiB. With PDL the gain is read early, so the kernel ahead must not write it.
cudaError_t norm(const NormProblem& problem, const LaunchOptions& options);

}  // namespace routerlab::kernels
