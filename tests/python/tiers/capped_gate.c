/* A top-1 sigmoid gate that follows soft_cap, and no other option. With ?silent it does not say so. */
#include <math.h>
#include <routerlab/plugin.h>
#include <string.h>

static const char* launch(void* context, void* state, const rl_router* router, rl_batch* batch) {
  const double cap = RL_OPTIONS_OF(router)->soft_cap;
  (void)context;
  (void)state;
  for (int64_t token = 0; token < batch->tokens; ++token) {
    const float* logits = (const float*)batch->logits.data + token * batch->logits.stride;
    int32_t best = 0;
    for (int32_t expert = 1; expert < router->experts; ++expert) {
      if (logits[expert] > logits[best]) best = expert;
    }
    const double y = cap > 0 ? cap * tanh(logits[best] / cap) : logits[best];
    ((int32_t*)batch->ids.data)[token * batch->ids.stride] = best;
    ((float*)batch->weights.data)[token * batch->weights.stride] = (float)(1 / (1 + exp(-y)));
  }
  return NULL;
}

const char* rl_describe_tier(rl_tier* tier) {
  tier->version = RL_INTERFACE_VERSION;
  tier->stage = RL_STAGE_GATE;
  tier->device = RL_DEVICE_CPU;
  tier->logits_dtype = RL_FP32;
  tier->launch = launch;
  if (strstr(tier->parameters, "silent") == NULL) tier->options = "soft_cap";
  return NULL;
}
