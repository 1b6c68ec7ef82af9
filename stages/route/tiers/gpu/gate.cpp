#include "kernels/route/gate/gate.h"

#include "core/support/error.h"
#include "stages/route/tiers/gpu/kernel_tier.h"

namespace routerlab {
namespace {

class GateTier : public KernelTier {
 public:
  GateTier() : KernelTier("gate") {}

  Contract contract(const RouterSpec& /*spec*/) const override { return gate_contract; }

  // One size for each of its two kernels.
  std::vector<int64_t> warm_up(TierState* /*state*/, const RouterView& /*router*/, void* /*stream*/) override {
    return {1, 8192};
  }

  void launch(TierState* /*state*/, const RouterView& router, RouteBatch& batch) override {
    gpu::check(kernels::gate(router, batch.logits, batch.inputs, batch.ids, batch.weights, options_of(batch)),
               "launching gate");
  }
};

}  // namespace

std::unique_ptr<Tier> make_gate(TierParameters& /*parameters*/) { return adapted(std::make_unique<GateTier>()); }

}  // namespace routerlab
