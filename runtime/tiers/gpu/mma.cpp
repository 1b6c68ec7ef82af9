#include <algorithm>

#include "core/names.h"
#include "kernels/cuda/mma_logits.h"
#include "runtime/tiers/gpu/kernel_tier.h"

namespace routerlab {
namespace {

using kernels::MmaTiling;

class MmaTier : public KernelTier {
 public:
  explicit MmaTier(std::optional<MmaTiling> fixed) : KernelTier(Stage::logits), fixed_(fixed) {}

  Contract contract(const RouterSpec& /*spec*/) const override { return {}; }

  std::string declines(const RouterView& router, const Batch& /*shapes*/) override {
    const RouterSpec& spec = router.spec;
    if (!kernels::mma_takes(spec)) {
      return fmt::format("takes bf16 or fp16 throughout, not {} states with {} weights", name_of(spec.input_dtype),
                         name_of(spec.weight_dtype));
    }
    const std::vector<MmaTiling> tilings = kernels::mma_tilings(spec);
    if (fixed_ && std::find(tilings.begin(), tilings.end(), *fixed_) == tilings.end()) {
      return fmt::format("has no tile of {} experts and {} tokens, split {} ways, for this shape and GPU",
                         fixed_->experts, fixed_->tokens, fixed_->split);
    }
    return {};
  }

  // CUDA loads each kernel at its first launch, so every tiling that can be chosen gets one.
  std::vector<int64_t> warm_up(TierState* /*state*/, const RouterView& router, void* /*stream*/) override {
    std::vector<int64_t> sizes;
    std::vector<MmaTiling> seen;
    for (int64_t tokens = 1; tokens <= 16384; ++tokens) {
      const MmaTiling chosen = tiling(router.spec, tokens);
      if (std::find(seen.begin(), seen.end(), chosen) != seen.end()) continue;
      seen.push_back(chosen);
      sizes.push_back(tokens);
    }
    return sizes;
  }

  void launch(TierState* /*state*/, const RouterView& router, Batch& batch) override {
    gpu::check(
        kernels::mma_logits(router, batch.hidden, batch.logits, tiling(router.spec, batch.tokens), options_of(batch)),
        "launching mma");
  }

 private:
  MmaTiling tiling(const RouterSpec& spec, int64_t tokens) const {
    return fixed_ ? *fixed_ : kernels::choose_mma_tiling(spec, tokens);
  }

  std::optional<MmaTiling> fixed_;
};

}  // namespace

std::unique_ptr<Tier> make_mma(TierParameters& parameters) {
  const auto experts = parameters.take_integer("experts");
  const auto tokens = parameters.take_integer("tokens");
  const auto split = parameters.take_integer("split");
  if (experts && tokens) return std::make_unique<MmaTier>(MmaTiling{*experts, *tokens, split.value_or(1)});
  if (experts || tokens || split) throw bad_input("give mma a whole tile, as in mma?experts=16&tokens=8&split=4");
  return std::make_unique<MmaTier>(std::nullopt);
}

}  // namespace routerlab
