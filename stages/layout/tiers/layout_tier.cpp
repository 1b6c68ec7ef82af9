#include "stages/layout/tiers/layout_tier.h"

#include "kernels/layout/cpu_layout.h"
#include "runtime/plugins/stage_plugin.h"
#include "stages/layout/info.h"

namespace routerlab {
namespace {

class CpuLayout : public LayoutTier {
 public:
  CpuLayout() : LayoutTier(Device::cpu) {}

  void launch(TierState* state, Batch& batch) override {
    const Rank& rank = *static_cast<Rank*>(state);
    const kernels::LayoutTables tables = tables_of(batch);
    if (batch.step == "layout") {
      kernels::cpu_layout(rank.placed, rank.number, batch["ids"], batch["weights"], tables);
    } else if (batch.step == "dispatch") {
      kernels::cpu_dispatch(batch["hidden"], rank.placed.ranks, tables, batch["packed"],
                            batch["packed_tokens"].row<int32_t>(0));
    } else {
      kernels::cpu_combine(batch["expert_rows"], tables.scatter, batch["weights"], batch["combined"]);
    }
  }
};

std::unique_ptr<Tier> make_cpu_layout(TierParameters& /*parameters*/) { return std::make_unique<CpuLayout>(); }

constexpr BuiltIn built_in[] = {{gpu_layout_name, "layout", Device::gpu, WITH_CUDA(make_gpu_layout)},
                                {cpu_layout_name, "layout", Device::cpu, make_cpu_layout}};

}  // namespace

LayoutTier::Rank::Rank(const Details& settings)
    : placed{static_cast<int>(settings.number("experts").value()), static_cast<int>(settings.number("ranks").value()),
             settings.text("placement") == "contiguous" ? Placement::contiguous : Placement::round_robin},
      number(static_cast<int>(settings.number("rank").value())) {}

kernels::LayoutTables LayoutTier::tables_of(const Batch& batch) {
  const auto integers = [&](const char* name) { return batch[name].row<int32_t>(0); };
  return {.histogram = integers("histogram"),
          .offsets = integers("offsets"),
          .gather = integers("gather"),
          .scatter = integers("scatter"),
          .gate_scales = batch["gate_scales"].row<float>(0),
          .tokens_per_rank = integers("tokens_per_rank"),
          .token_in_rank = batch["token_in_rank"].row<uint8_t>(0),
          .expert_map = integers("expert_map")};
}

StageTiers layout_tiers() {
  return {layout_info(), [](const TierChoice& choice, rl_tier_opener opener) {
            return open_stage_tier(layout_info(), built_in, choice, opener);
          }};
}

}  // namespace routerlab
