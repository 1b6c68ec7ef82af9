// What the tiers of our own CUDA kernels share.
#pragma once

#include "kernels/cuda/launch.h"
#include "runtime/tiers/built_in.h"
#include "runtime/worker/gpu/cuda_check.h"

namespace routerlab {

class KernelTier : public Tier {
 public:
  explicit KernelTier(Stage stage) : stage_(stage) {}
  TierInfo info() const override { return {stage_, Device::gpu, true}; }

 protected:
  static kernels::LaunchOptions options_of(const Batch& batch) {
    return {static_cast<cudaStream_t>(batch.stream), batch.pdl};
  }

 private:
  Stage stage_;
};

}  // namespace routerlab
