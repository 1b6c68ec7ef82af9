// A layer's steps are tiers of other stages. Only an exchange between processes is its own.
#include "runtime/plugins/stage_plugin.h"
#include "stages/layer/info.h"

namespace routerlab {

StageTiers layer_tiers() {
  return {layer_info(), [](const TierChoice& choice, rl_tier_opener opener) {
            return open_stage_tier(layer_info(), {}, choice, opener);
          }};
}

}  // namespace routerlab
