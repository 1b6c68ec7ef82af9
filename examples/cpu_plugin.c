/* A logits kernel in plain C, as a plug-in that needs no GPU.
 *
 *   cc -O2 -shared -fPIC -Iruntime/include examples/cpu_plugin.c -o libmine.so
 *   router-verify --tiers ./libmine.so
 */
#include <routerlab/plugin.h>
#include <string.h>

static float bf16_at(const rl_matrix* matrix, int64_t row, int64_t column) {
  const uint32_t bits = (uint32_t)((const uint16_t*)matrix->data)[row * matrix->stride + column] << 16;
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static const char* declines(void* context, const rl_router* router, const rl_batch* batch) {
  (void)context;
  const int bf16 = batch->hidden.dtype == RL_BF16 && router->weight.dtype == RL_BF16 &&
                   (!router->bias.data || router->bias.dtype == RL_BF16);
  return bf16 ? NULL : "it takes only bf16 hidden states, weights and bias";
}

static const char* launch(void* context, void* state, const rl_router* router, rl_batch* batch) {
  (void)context;
  (void)state;
  for (int64_t token = 0; token < batch->tokens; ++token) {
    float* logits = (float*)batch->logits.data + token * batch->logits.stride;
    for (int expert = 0; expert < router->experts; ++expert) {
      float sum = 0;
      for (int column = 0; column < router->hidden; ++column) {
        sum += bf16_at(&batch->hidden, token, column) * bf16_at(&router->weight, expert, column);
      }
      logits[expert] = router->bias.data ? sum + bf16_at(&router->bias, 0, expert) : sum;
    }
  }
  return NULL;
}

const char* rl_describe_tier(rl_tier* tier) {
  tier->version = RL_INTERFACE_VERSION;
  tier->device = RL_DEVICE_CPU;
  tier->logits_dtype = RL_FP32;
  tier->batch_invariant = 1;
  tier->declines = declines;
  tier->launch = launch;
  return NULL;
}
