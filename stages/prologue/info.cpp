#include "stages/prologue/info.h"

namespace routerlab {

const StageInfo& prologue_info() {
  static const StageInfo info = [] {
    StageInfo whole{.name = "prologue",
                    .noun = "prologue",
                    .steps = {"prologue"},
                    .value_checks = {checks::norm, checks::residual, checks::logits, checks::routing, checks::weights,
                                     checks::tables, checks::unused, checks::order},
                    .tiers = {{gpu_prologue_name, TierKind::built_in,
                               "the bits of norm, auto and align, in as few launches as pay"},
                              {cpu_prologue_name, TierKind::built_in, "the same bits on the CPU"}},
                    .flags = norm_info().flags,
                    .arguments = "x,residual,gain,weight",
                    .measured = "x",
                    .chooses_experts = true,
                    .links = {&norm_info(), &route_info(), &align_info()}};
    std::ranges::copy_if(align_info().flags, std::back_inserter(whole.flags),
                         [](const StageFlag& flag) { return flag.name != "--routing"; });
    return whole;
  }();
  return info;
}

}  // namespace routerlab
