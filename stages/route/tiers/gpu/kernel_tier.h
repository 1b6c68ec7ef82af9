// What the tiers of our own CUDA kernels share.
#pragma once

#include "kernels/route/gate/gate.h"
#include "runtime/worker/gpu/cuda_check.h"
#include "stages/route/tiers/route_tier.h"

namespace routerlab {

class KernelTier : public RouteTier {
 public:
  explicit KernelTier(const char* stage) : stage_(stage) {}
  TierInfo info() const override { return {stage_, Device::gpu, true}; }

 protected:
  static kernels::LaunchOptions options_of(const RouteBatch& batch) {
    return {static_cast<cudaStream_t>(batch.stream), batch.pdl};
  }

  static std::string declined_groups(const RouterSpec& spec) {
    if (!spec.rule.drops_groups() || spec.rule.groups <= kernels::max_gate_groups) return {};
    return fmt::format("takes up to {} groups, not {}", kernels::max_gate_groups, spec.rule.groups);
  }

 private:
  const char* stage_;
};

}  // namespace routerlab
