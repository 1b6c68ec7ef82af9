#include "kernels/prologue/prologue.h"

#include <fmt/core.h>

#include <set>

#include "kernels/route/plan/plan_estimate.h"
#include "runtime/worker/gpu/cuda_check.h"
#include "stages/prologue/tiers/prologue_tier.h"
#include "stages/route/tiers/plan_choice.h"
#include "stages/route/tiers/route_tier.h"

namespace routerlab {
namespace {

class GpuPrologue : public OwnPrologue {
 public:
  GpuPrologue(TierParameters& parameters, const PlanChoice& choice)
      : OwnPrologue(Device::gpu, parameters), fixed_(choice.fixed), may_change_(choice.constants_may_change) {}

  std::string declines(const Resident& problem, const Batch& shapes) override {
    if (!fixed_ ||
        kernels::plan_fits(*fixed_, kernels::plan_case(spec_of(problem), shapes.tokens, true), kernels::plan_device()))
      return {};
    return fmt::format("the plan {} does not fit this router, batch size and GPU", kernels::plan_name(*fixed_));
  }

  size_t workspace_bytes(const Resident& problem, const Batch& shapes) override {
    return bytes_for(spec_of(problem), shapes.tokens);
  }

  // CUDA loads each kernel at its first launch, and no plan changes between two of these sizes.
  std::vector<int64_t> warm_up(TierState* /*state*/) override {
    std::set<int64_t> sizes;
    for (int64_t last = 1; last <= 16384; last = kernels::rounded_batch_size(last + 1)) sizes.insert({last, last + 1});
    return {sizes.begin(), sizes.end()};
  }

  void launch(TierState* state, Batch& batch) override {
    const Steps steps = steps_of(state, batch);
    kernels::Prologue all{steps.norm,
                          steps.router,
                          {steps.norm.x, steps.logits, batch["ids"], batch["weights"], steps.tokens},
                          steps.alignment,
                          steps.tables};
    all.norm.gain_may_change = all.router.may_change = all.alignment.map_may_change = may_change_;
    all.route.use_workspace(batch.workspace, bytes_for(all.router.spec, batch.tokens));
    gpu::check(kernels::prologue(all, plan_for(all), {static_cast<cudaStream_t>(batch.stream), batch.pdl}),
               "launching the prologue");
  }

 private:
  static RouterSpec spec_of(const Resident& problem) {
    const Problem part = routers_part(problem);
    return router_of(Resident(problem, part)).spec;
  }

  static size_t bytes_for(const RouterSpec& spec, int64_t tokens) {
    return std::max(kernels::route_workspace_bytes(spec, tokens),
                    kernels::mailbox_bytes + kernels::align_workspace_bytes(spec.experts));
  }

  // A plan that is named takes in the norm and the tables wherever it can.
  kernels::ProloguePlan plan_for(const kernels::Prologue& all) const {
    if (!fixed_) return kernels::tuned_plan(all);
    return {*fixed_, kernels::plan_fits({*fixed_, true}, all)};
  }

  std::optional<kernels::Plan> fixed_;
  bool may_change_;
};

}  // namespace

std::unique_ptr<Tier> make_gpu_prologue(TierParameters& parameters) {
  return std::make_unique<GpuPrologue>(parameters, take_plan_choice(parameters));
}

}  // namespace routerlab
