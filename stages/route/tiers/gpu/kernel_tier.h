// What the tiers of our own CUDA kernels share.
#pragma once

#include "kernels/common/launch.h"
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

 private:
  const char* stage_;
};

}  // namespace routerlab
