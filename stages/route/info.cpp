#include "stages/route/info.h"

namespace routerlab {

const StageInfo& route_info() {
  static const StageInfo info{
      .name = "route",
      .noun = "router",
      .steps = {"logits", "gate", "route"},
      .pair = StepPair{"logits", "gate", "gate", "cpu-gate"},
      .value_checks = {checks::logits, checks::routing, checks::weights},
      .tiers =
          {
#define CPU_TIER(name, step, factory, description) {name, TierKind::built_in, description},
#define GPU_TIER CPU_TIER
#define ALIAS(name, dispatch, description) {name, TierKind::built_in, description, dispatch},
#define PEER(name, description) {name, TierKind::peer, description},
#include "stages/route/tiers/registry.def"
          },
      .baselines = {"cublas", "cublas-fp32", "cublas-tuned", "cublas-fp32-tuned"},
      .flags = {{"--logits-dtype", "TYPE", "bf16, fp16 or fp32, for the tiers that leave it open (default: fp32)"}},
      .measured = "logits",
      .value_noun = "logit",
      .chooses_experts = true,
      .recorded_datasets = "logits, expert_ids and expert_weights"};
  return info;
}

}  // namespace routerlab
