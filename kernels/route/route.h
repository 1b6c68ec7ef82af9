// Hidden states to logits, ids and weights, with the same bits for a token at every batch size and under every plan.
#pragma once

#include <algorithm>
#include <span>

#include "kernels/common/launch.h"
#include "kernels/route/plan/plan.h"

namespace routerlab::kernels {

struct RouteBuffers {
  View hidden;
  View logits;   // optional. If they have 16 bits, the gate sees them rounded.
  View ids;      // int32 [M, k]; without ids and weights, a call gives logits alone
  View weights;  // fp32 [M, k]
  TokenInputs tokens;
  // Both are aligned to 16 bytes, and serve one call at a time, of any router and batch size.
  std::span<std::byte> mailbox;  // zero before a call, which leaves it zero
  std::span<std::byte> scratch;  // may hold anything

  // A workspace is the largest mailbox, then the scratch.
  void use_workspace(void* data, size_t bytes) {
    const std::span workspace(static_cast<std::byte*>(data), bytes);
    mailbox = workspace.first(std::min(bytes, mailbox_bytes));
    scratch = workspace.subspan(mailbox.size());
  }
};

// What one call needs of each. The mailbox is a multiple of 256 bytes.
struct RouteNeeds {
  size_t mailbox = 0, scratch = 0;

  bool are_met_by(const RouteBuffers& buffers) const {
    const auto holds = [](std::span<std::byte> memory, size_t bytes) {
      return memory.size() >= bytes && reinterpret_cast<uintptr_t>(memory.data()) % 16 == 0;
    };
    return holds(buffers.mailbox, mailbox) && holds(buffers.scratch, scratch);
  }
};

RouteNeeds route_needs(const RouterView& router, const RouteBuffers& buffers, const Plan& plan);

// Enough for any plan, and for any smaller batch too.
size_t route_workspace_bytes(const RouterSpec& spec, int64_t tokens);

// What plans can use of the current device.
PlanDevice plan_device();

// Whether `route` takes these arguments, apart from the plan, the mailbox and the scratch.
bool can_route(const RouterView& router, const RouteBuffers& buffers);

bool can_follow(const RouterView& router, const RouteBuffers& buffers, const Plan& plan);

// By the tuning table.
Plan tuned_plan(const RouterView& router, const RouteBuffers& buffers);

// Returns cudaErrorInvalidValue for what it cannot compute, or a plan that does not fit, and then launches nothing.
// Rows that are not aligned to 16 bytes take a slow path with the same bits.
cudaError_t route(const RouterView& router, const RouteBuffers& buffers, const Plan& plan,
                  const LaunchOptions& options);

}  // namespace routerlab::kernels
