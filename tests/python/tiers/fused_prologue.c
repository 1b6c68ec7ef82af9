/* A user's whole prologue as one C tier, for bf16 and a softmax of the top k. With ?stale it routes the rows that it
 * was given, and not the normalised ones. */
#include <math.h>
#include <routerlab/stage.h>

enum { most_hidden = 64, most_experts = 64 };

static int is_stale;

static float widened(uint16_t bf16) {
  const uint32_t bits = (uint32_t)bf16 << 16;
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

static uint16_t rounded(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return isnan(value) ? 0x7FFF : (uint16_t)((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

static double setting(const rl_call* call, const char* name) { return rl_setting_named(call, name)->number; }

static void* row(const rl_call* call, const char* name, int64_t index, int64_t element_bytes) {
  const rl_tensor* tensor = rl_tensor_named(call, name);
  return (char*)tensor->data + index * tensor->strides[0] * element_bytes;
}

static void normalize(const rl_call* call, int64_t token, int hidden) {
  uint16_t *x = row(call, "x", token, 2), *sum = row(call, "residual", token, 2);
  const uint16_t* gain = row(call, "gain", 0, 2);
  double squares = 0;
  for (int i = 0; i < hidden; ++i) {
    sum[i] = rounded(widened(sum[i]) + widened(x[i]));
    squares += (double)widened(sum[i]) * widened(sum[i]);
  }
  const double inverse = 1 / sqrt(squares / hidden + setting(call, "epsilon"));
  for (int i = 0; i < hidden; ++i) x[i] = rounded((float)(widened(sum[i]) * inverse * widened(gain[i])));
}

static void route(const rl_call* call, int64_t token, const uint16_t* x, int hidden) {
  const int experts = (int)setting(call, "experts"), top_k = (int)setting(call, "top_k");
  double logits[most_experts] = {0};
  for (int expert = 0; expert < experts; ++expert) {
    const uint16_t* weight = row(call, "weight", expert, 2);
    for (int i = 0; i < hidden; ++i) logits[expert] += (double)widened(x[i]) * widened(weight[i]);
  }
  int32_t* ids = row(call, "ids", token, 4);
  float* weights = row(call, "weights", token, 4);
  int is_taken[most_experts] = {0};
  double sum = 0;
  for (int slot = 0; slot < top_k; ++slot) {
    int best = -1;
    for (int expert = 0; expert < experts; ++expert) {
      if (!is_taken[expert] && (best < 0 || logits[expert] > logits[best])) best = expert;
    }
    if (best < 0) return;
    is_taken[best] = 1;
    ids[slot] = best;
    sum += exp(logits[best] - logits[ids[0]]);
  }
  for (int slot = 0; slot < top_k; ++slot) weights[slot] = (float)(exp(logits[ids[slot]] - logits[ids[0]]) / sum);
}

static void align(const rl_call* call) {
  const int experts = (int)setting(call, "experts"), top_k = (int)setting(call, "top_k");
  const int size = (int)setting(call, "block_size"), pairs = (int)call->tokens * top_k;
  rl_tensor *sorted = rl_tensor_named(call, "sorted_token_ids"), *owners = rl_tensor_named(call, "expert_ids");
  int32_t *places = sorted->data, *blocks = owners->data, used = 0;
  for (int expert = 0; expert < experts; ++expert) {
    for (int pair = 0; pair < pairs; ++pair) {
      if (((const int32_t*)row(call, "ids", pair / top_k, 4))[pair % top_k] != expert) continue;
      blocks[used / size] = expert;
      places[used++] = pair;
    }
    while (used % size != 0) places[used++] = pairs;
  }
  sorted->shape[0] = used;
  owners->shape[0] = used / size;
  *(int32_t*)rl_tensor_named(call, "num_tokens_post_pad")->data = used;
}

static const char* declines(void* context, const rl_call* call) {
  (void)context;
  if (setting(call, "hidden") > most_hidden || setting(call, "experts") > most_experts) return "it is too large";
  const rl_tensor *bias = rl_tensor_named(call, "bias"), *padding = rl_tensor_named(call, "is_padding");
  return (bias != NULL && bias->axes > 0) || (padding != NULL && padding->axes > 0) ? "it has a bias or padding" : NULL;
}

static const char* launch(void* context, rl_call* call) {
  (void)context;
  const int hidden = (int)setting(call, "hidden");
  for (int64_t token = 0; token < call->tokens; ++token) {
    const uint16_t* x = row(call, "x", token, 2);
    uint16_t given[most_hidden];
    memcpy(given, x, hidden * sizeof *x);
    normalize(call, token, hidden);
    route(call, token, is_stale ? given : x, hidden);
  }
  align(call);
  rl_tensor_named(call, "logits")->data = NULL;
  rl_tensor_named(call, "token_offs_pad")->data = rl_tensor_named(call, "block_pid_map")->data = NULL;
  return NULL;
}

const char* rl_describe_stage(rl_stage_tier* tier) {
  is_stale = strcmp(tier->parameters, "stale") == 0;
  tier->version = RL_STAGE_INTERFACE_VERSION;
  tier->device = RL_DEVICE_CPU;
  tier->batch_invariant = 1;
  tier->declines = declines;
  tier->launch = launch;
  return NULL;
}
