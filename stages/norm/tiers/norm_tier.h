// What our two norm tiers share.
#pragma once

#include "kernels/norm/norm_problem.h"
#include "runtime/plugins/built_in.h"

namespace routerlab {

class NormTier : public Tier {
 public:
  explicit NormTier(Device device) : device_(device) {}

  TierInfo info() const override { return {.stage = "norm", .device = device_, .batch_invariant = true}; }
  std::unique_ptr<TierState> prepare(const Resident& problem, int copy) override;

 protected:
  static kernels::NormProblem problem_of(const TierState* state, const Batch& batch);

 private:
  Device device_;
};

std::unique_ptr<Tier> make_gpu_norm(TierParameters& parameters);

}  // namespace routerlab
