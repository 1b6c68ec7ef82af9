/* A whole route on the CPU, for bf16 and a renormalised softmax, which commits the fault that ?fault=NAME asks for. */
#include <math.h>
#include <routerlab/plugin.h>
#include <signal.h>
#include <string.h>

enum fault { none, logit, expert, duplicate, not_a_number, unwritten, overrun, error, segfault, fault_count };
static const char* const parameters[fault_count] = {"",
                                                    "fault=logit",
                                                    "fault=expert",
                                                    "fault=duplicate",
                                                    "fault=nan",
                                                    "fault=unwritten",
                                                    "fault=overrun",
                                                    "fault=error",
                                                    "fault=segfault"};

static double bf16_at(const rl_matrix* matrix, int64_t row, int64_t column) {
  const uint32_t bits = (uint32_t)((const uint16_t*)matrix->data)[row * matrix->stride + column] << 16;
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static void route_token(const rl_router* router, const rl_batch* batch, int64_t token, enum fault fault) {
  float* logits = (float*)batch->logits.data + token * batch->logits.stride;
  float* weights = (float*)batch->weights.data + token * batch->weights.stride;
  int32_t* ids = (int32_t*)batch->ids.data + token * batch->ids.stride;
  if (fault == unwritten) return;

  for (int e = 0; e < router->experts; ++e) {
    double sum = router->bias.data ? bf16_at(&router->bias, 0, e) : 0;
    for (int h = 0; h < router->hidden; ++h) sum += bf16_at(&batch->hidden, token, h) * bf16_at(&router->weight, e, h);
    logits[e] = (float)sum;
  }
  int worst = 0;
  for (int e = 0; e < router->experts; ++e) {
    int rank = 0;
    for (int other = 0; other < router->experts; ++other) {
      const float ours = fmaxf(logits[e], -INFINITY), theirs = fmaxf(logits[other], -INFINITY); /* NaN ranks last */
      rank += theirs > ours || (theirs == ours && other < e);
    }
    if (rank < router->top_k) ids[rank] = e;
    if (rank == router->experts - 1) worst = e;
  }
  double total = 0;
  for (int slot = 0; slot < router->top_k; ++slot) total += exp((double)logits[ids[slot]] - logits[ids[0]]);
  for (int slot = 0; slot < router->top_k; ++slot) {
    weights[slot] = (float)(exp((double)logits[ids[slot]] - logits[ids[0]]) / total);
  }

  if (fault == logit) logits[worst] -= 0.25F;
  if (fault == expert) ids[0] = worst;
  if (fault == duplicate) ids[1] = ids[0];
  if (fault == not_a_number) weights[0] = NAN;
  if (fault == overrun) weights[batch->weights.stride] = 1;
}

static const char* launch(void* context, void* state, const rl_router* router, rl_batch* batch) {
  (void)state;
  const enum fault fault = (enum fault)((const char* const*)context - parameters);
  if (fault == error) return "the kernel's own words";
  if (fault == segfault) raise(SIGSEGV);
  for (int64_t token = 0; token < batch->tokens; ++token) {
    route_token(router, batch, token, token == batch->tokens - 1 ? fault : none);
  }
  return NULL;
}

const char* rl_describe_tier(rl_tier* tier) {
  tier->version = RL_INTERFACE_VERSION;
  tier->stage = RL_STAGE_ROUTE;
  tier->device = RL_DEVICE_CPU;
  tier->logits_dtype = RL_FP32;
  tier->writes_logits = 1;
  tier->launch = launch;
  for (int fault = 0; fault < fault_count; ++fault) {
    if (strcmp(tier->parameters, parameters[fault]) == 0) tier->context = (void*)&parameters[fault];
  }
  return tier->context ? NULL : "there is no such fault";
}
