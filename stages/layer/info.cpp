#include "stages/layer/info.h"

#include "core/support/names.h"
#include "stages/align/info.h"
#include "stages/experts/info.h"
#include "stages/layout/info.h"
#include "stages/norm/info.h"
#include "stages/route/info.h"

namespace routerlab {

Check layer::check_of(Step step) { return step == Step::dispatch ? "delivery" : name_of(step); }

const StageInfo& layer_info() {
  static const StageInfo info = [] {
    StageInfo whole{
        .name = "layer",
        .noun = "layer",
        .steps = {"layer"},
        .tiers = {{layer::built_in_name, TierKind::built_in, "our tier in each place, on the GPU if it has one there"},
                  {"vllm", TierKind::peer, "vLLM's router and alignment, and its experts for MXFP4"},
                  {"sglang", TierKind::peer, "SGLang's norm, router and alignment, and its experts for MXFP4"},
                  {layer::exchange_name, TierKind::peer, "dispatch and combine on torch.distributed, under torchrun"}},
        .baselines = {"vllm"},
        .measured = "out",
        .parts = {&norm_info(), &route_info(), &layout_info(), &align_info(), &experts_info()}};
    for (const layer::Step step : layer::all_steps) whole.value_checks.push_back(layer::check_of(step));
    whole.value_checks.emplace_back(checks::rank_invariance);
    for (const StageInfo* part : whole.parts) {
      // Within a layer, the steps before decide these two.
      std::ranges::copy_if(part->flags, std::back_inserter(whole.flags), [&](const StageFlag& flag) {
        return flag.name != "--routing" && flag.name != "--activation-dtype" && !whole.has_flag(flag.name);
      });
    }
    return whole;
  }();
  return info;
}

}  // namespace routerlab
