#include "kernels/route/cores/gemv.h"

#include "core/support/names.h"
#include "stages/route/tiers/gpu/kernel_tier.h"

namespace routerlab {
namespace {

class GemvTier : public KernelTier {
 public:
  GemvTier() : KernelTier("logits") {}

  Contract contract(const RouterSpec& /*spec*/) const override { return {}; }

  std::string declines(const RouterView& router, const RouteBatch& shapes) override {
    const RouterSpec& spec = router.spec;
    if (!kernels::gemv_takes(spec.input_dtype, spec.weight_dtype)) {
      return fmt::format("takes weights in fp32 or in the hidden states' type, not {} states with {} weights",
                         name_of(spec.input_dtype), name_of(spec.weight_dtype));
    }
    if (spec.hidden > kernels::max_gemv_hidden) return fmt::format("takes H up to {}", kernels::max_gemv_hidden);
    const int most = kernels::max_gemv_tokens(spec.weight_dtype);
    return shapes.tokens > most ? fmt::format("takes up to {} tokens", most) : "";
  }

  // One size for each kernel.
  std::vector<int64_t> warm_up(TierState* /*state*/, const RouterView& /*router*/, void* /*stream*/) override {
    return {1, 2, 4, 8, 16};
  }

  void launch(TierState* /*state*/, const RouterView& router, RouteBatch& batch) override {
    gpu::check(kernels::gemv(router, batch.hidden, batch.logits, options_of(batch)), "launching gemv");
  }
};

}  // namespace

std::unique_ptr<Tier> make_gemv(TierParameters& /*parameters*/) { return adapted(std::make_unique<GemvTier>()); }

}  // namespace routerlab
