/* A counting sort into aligned blocks, with a fault or a habit planted by ?fault=NAME. */
#include <routerlab/stage.h>
#include <stdlib.h>

typedef struct {
  char fault[32];
  int calls;
} Tier;

static int number(const rl_call* call, const char* name) { return (int)rl_setting_named(call, name)->number; }
static int has(const Tier* tier, const char* fault) { return strcmp(tier->fault, fault) == 0; }

static int expert_of(const Tier* tier, const rl_call* call, int pair) {
  const int32_t* ids = rl_tensor_named(call, "ids")->data;
  const int32_t* map = rl_tensor_named(call, "expert_map")->data;
  int id = ids[pair];
  if (id < 0 && has(tier, "wrap")) id = number(call, "experts") - 1;
  for (int earlier = pair - pair % number(call, "top_k"); earlier < pair && has(tier, "bit_matrix"); ++earlier) {
    if (ids[earlier] == id) return -1;
  }
  return id < 0 || map == NULL || has(tier, "no_map") ? id : map[id];
}

static size_t workspace_bytes(void* context, const rl_call* call) {
  (void)context;
  return number(call, "experts") * sizeof(int32_t);
}

static const char* align(void* context, rl_call* call) {
  Tier* tier = context;
  const int experts = number(call, "experts"), size = number(call, "block_size");
  const int pairs = (int)call->tokens * number(call, "top_k");
  rl_tensor *sorted = rl_tensor_named(call, "sorted_token_ids"), *owners = rl_tensor_named(call, "expert_ids");
  int32_t *places = sorted->data, *blocks = owners->data, *next = call->workspace;
  rl_tensor_named(call, "token_offs_pad")->data = rl_tensor_named(call, "block_pid_map")->data = NULL;

  if (!has(tier, "stale")) memset(next, 0, experts * sizeof *next);
  for (int pair = 0; pair < pairs; ++pair) {
    const int expert = expert_of(tier, call, pair);
    if (expert >= 0) next[expert] += has(tier, "short_counter") && next[expert] == 255 ? -255 : 1;
  }
  for (int place = 0; place < sorted->shape[0] + has(tier, "overrun"); ++place) places[place] = pairs;
  for (int block = 0; block < owners->shape[0] && !has(tier, "no_tail"); ++block)
    blocks[block] = has(tier, "filler") - 1;
  /* As if the padding could never be more than half a block for each expert. */
  const int room = has(tier, "little_room") ? (pairs + experts * size / 2) / size : (int)owners->shape[0];
  int used = 0;
  for (int expert = 0; expert < experts; ++expert) {
    const int count = next[expert];
    next[expert] = used * size;
    for (int left = count + (has(tier, "extra_block") && count > 0); left > 0 && used < room; left -= size)
      blocks[used++] = expert;
  }
  *(int32_t*)rl_tensor_named(call, "num_tokens_post_pad")->data = used * size;

  const int backwards = has(tier, "backwards") || (has(tier, "atomics") && tier->calls++ % 2);
  for (int step = 0; step < pairs; ++step) {
    const int pair = backwards ? pairs - 1 - step : step, expert = expert_of(tier, call, pair);
    if (expert >= 0 && next[expert] < sorted->shape[0]) places[next[expert]++] = pair;
  }
  if (has(tier, "trimmed")) sorted->shape[0] = (owners->shape[0] = used) * size;
  return NULL;
}

const char* rl_describe_stage(rl_stage_tier* tier) {
  Tier* own = calloc(1, sizeof *own);
  if (own == NULL) return "out of memory";
  if (strncmp(tier->parameters, "fault=", 6) == 0) strncat(own->fault, tier->parameters + 6, sizeof own->fault - 1);
  tier->version = RL_STAGE_INTERFACE_VERSION;
  tier->device = RL_DEVICE_CPU;
  tier->context = own;
  tier->workspace_bytes = workspace_bytes;
  tier->launch = align;
  return NULL;
}
