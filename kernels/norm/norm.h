// The norm on the GPU. A token's bits depend on H and the types, and never on M, its row, a stride or an alignment.
#pragma once

#include "kernels/common/launch.h"
#include "kernels/norm/norm_problem.h"

namespace routerlab::kernels {

bool can_normalize(const NormProblem& problem);

// Whether every row, the gain's too, is aligned to 16 bytes, and a row of x is a multiple of 16 bytes.
bool is_in_pieces(const NormProblem& problem);

// Quickest for rows in pieces, up to 32 KiB.
cudaError_t norm(const NormProblem& problem, const LaunchOptions& options);

}  // namespace routerlab::kernels
