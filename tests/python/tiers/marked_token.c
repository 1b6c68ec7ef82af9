/* Logits on the CPU from fp32 inputs. It crashes on a token whose first element is 1000. */
#include <routerlab/plugin.h>
#include <signal.h>
#include <stddef.h>

static const char* launch(void* context, void* state, const rl_router* router, rl_batch* batch) {
  (void)context;
  (void)state;
  for (int64_t token = 0; token < batch->tokens; ++token) {
    const float* x = (const float*)batch->hidden.data + token * batch->hidden.stride;
    if (x[0] == 1000) raise(SIGKILL);
    for (int e = 0; e < router->experts; ++e) {
      const float* w = (const float*)router->weight.data + e * router->weight.stride;
      double sum = 0;
      for (int h = 0; h < router->hidden; ++h) sum += (double)x[h] * w[h];
      ((float*)batch->logits.data)[token * batch->logits.stride + e] = (float)sum;
    }
  }
  return NULL;
}

const char* rl_describe_tier(rl_tier* tier) {
  tier->version = RL_INTERFACE_VERSION;
  tier->stage = RL_STAGE_LOGITS;
  tier->device = RL_DEVICE_CPU;
  tier->logits_dtype = RL_FP32;
  tier->launch = launch;
  return NULL;
}
