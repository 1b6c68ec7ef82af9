// Hidden states to logits, ids and weights, with the same bits for a token at every batch size and under every plan.
#pragma once

#include "kernels/common/plan.h"
#include "kernels/cuda/launch.h"

namespace routerlab::kernels {

struct RouteBuffers {
  View hidden;
  View logits;   // optional. If they have 16 bits, the gate sees them rounded.
  View ids;      // int32 [M, k]; without ids and weights, a call gives logits alone
  View weights;  // fp32 [M, k]
  TokenInputs tokens;
  // Aligned to 16 bytes, and used by one stream at a time. Its first route_mailbox_bytes must be zero before its first
  // call, and each call leaves them zero. Any router and batch size that it is large enough for may use it next.
  void* workspace = nullptr;
  size_t workspace_bytes = 0;
};

constexpr size_t route_mailbox_bytes = mailbox_bytes;

// Enough for any plan, and for any smaller batch too.
size_t route_workspace_bytes(const RouterSpec& spec, int64_t tokens);

// What plans can use of the current device.
PlanDevice plan_device();

// Follows the tuning table. Returns cudaErrorInvalidValue for what it cannot compute, and then launches nothing.
cudaError_t route(const RouterView& router, const RouteBuffers& buffers, const LaunchOptions& options);

// The same under a plan that plan_fits() the case. Rows that are not aligned to 16 bytes take a slow path instead.
cudaError_t route(const RouterView& router, const RouteBuffers& buffers, const Plan& plan,
                  const LaunchOptions& options);

}  // namespace routerlab::kernels
