#include "kernels/norm/norm.h"

#include "runtime/worker/gpu/cuda_check.h"
#include "stages/norm/tiers/norm_tier.h"

namespace routerlab {
namespace {

class GpuNorm : public NormTier {
 public:
  GpuNorm() : NormTier(Device::gpu) {}

  void launch(TierState* state, Batch& batch) override {
    gpu::check(kernels::norm(problem_of(state, batch), {static_cast<cudaStream_t>(batch.stream), batch.pdl}),
               "launching the norm");
  }
};

}  // namespace

std::unique_ptr<Tier> make_gpu_norm(TierParameters& /*parameters*/) { return std::make_unique<GpuNorm>(); }

}  // namespace routerlab
