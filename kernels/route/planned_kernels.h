// The launchers behind route(), which has checked their arguments and the plan, and has at least one token for them.
#pragma once

#include "kernels/route/operands.h"
#include "kernels/route/route.h"

namespace routerlab::kernels {

// Rows that are not aligned take a slow path with the same bits, for 16-bit weights only.
cudaError_t mma_logits(const RouterView& router, const View& hidden, const View& logits, const Plan& plan,
                       const LaunchOptions& options);

// The tokens' parts must fit the mailbox. Rows that are not aligned take a slow path with the same bits.
cudaError_t fused_route(const RouterView& router, const RouteBuffers& buffers, const Plan& plan,
                        const LaunchOptions& options);

// `weight` is the router's, or what split_into_terms made of it. A plan that leaves parts writes no logits. The scratch
// is for sums that blocks hand over.
cudaError_t wgmma_logits(const RouterView& router, const View& weight, const RouteBuffers& buffers,
                         const PartSums& parts, const Plan& plan, const LaunchOptions& options);

// `terms` is bf16 [3 E, H].
cudaError_t split_into_terms(const RouterView& router, const View& terms, const LaunchOptions& options);

cudaError_t finish_parts(const RouterView& router, const PartSums& parts, const RouteBuffers& buffers,
                         const LaunchOptions& options);

}  // namespace routerlab::kernels
