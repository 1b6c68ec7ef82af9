// The worker, with the tiers of every stage.
#include "runtime/worker/tier.h"

namespace routerlab {
#define STAGE(name) StageTiers name##_tiers();
#include "stages/stages.def"
#undef STAGE
}  // namespace routerlab

int rl_worker_serve(int socket, rl_tier_opener opener) {
  const routerlab::StageTiers stages[] = {
#define STAGE(name) routerlab::name##_tiers(),
#include "stages/stages.def"
  };
  return routerlab::serve(socket, opener, stages);
}
