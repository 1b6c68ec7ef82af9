#include "kernels/align/align.h"

#include "runtime/worker/gpu/cuda_check.h"
#include "stages/align/tiers/align_tier.h"

namespace routerlab {
namespace {

class GpuAlign : public AlignTier {
 public:
  explicit GpuAlign(TierParameters& parameters) : AlignTier(Device::gpu, parameters) {}

  size_t workspace_bytes(const Resident& problem, const Batch& /*shapes*/) override {
    return kernels::align_workspace_bytes(static_cast<int>(problem.settings().number("experts").value()));
  }

  // Whatever k is, one of these reaches each kernel.
  std::vector<int64_t> warm_up(TierState* /*state*/) override {
    return {1, 17, 256, 513, kernels::one_launch_pairs + 1};
  }

  void launch(TierState* state, Batch& batch) override {
    gpu::check(kernels::align(alignment_of(state), batch["ids"], chosen_tables(batch), batch.workspace,
                              {static_cast<cudaStream_t>(batch.stream), batch.pdl}),
               "launching the alignment");
  }
};

}  // namespace

std::unique_ptr<Tier> make_gpu_align(TierParameters& parameters) { return std::make_unique<GpuAlign>(parameters); }

}  // namespace routerlab
