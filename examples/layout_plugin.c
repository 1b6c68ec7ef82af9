/* The tables that DeepEP's dispatch needs, in plain C, as a layout plug-in that needs no GPU.
 *
 *   cc -O2 -shared -fPIC -Iruntime/include examples/layout_plugin.c -o libmine.so
 *   router-verify --ep 8 --dp 2 --tiers ./libmine.so
 */
#include <routerlab/stage.h>

static int number(const rl_call* call, const char* name) { return (int)rl_setting_named(call, name)->number; }

static const char* declines(void* context, const rl_call* call) {
  (void)context;
  if (strcmp(rl_setting_named(call, "placement")->text, "contiguous") != 0)
    return "it places experts only in contiguous runs";
  return number(call, "experts") % number(call, "ranks") == 0 ? NULL : "the ranks must divide the experts";
}

static const char* layout(void* context, rl_call* call) {
  (void)context;
  const int experts = number(call, "experts"), ranks = number(call, "ranks"), top_k = number(call, "top_k");
  const int32_t* ids = rl_tensor_named(call, "ids")->data;
  int32_t* histogram = rl_tensor_named(call, "histogram")->data;
  int32_t* tokens_per_rank = rl_tensor_named(call, "tokens_per_rank")->data;
  uint8_t* token_in_rank = rl_tensor_named(call, "token_in_rank")->data;
  memset(histogram, 0, experts * sizeof *histogram);
  memset(tokens_per_rank, 0, ranks * sizeof *tokens_per_rank);
  memset(token_in_rank, 0, call->tokens * ranks);

  for (int64_t pair = 0; pair < call->tokens * top_k; ++pair) {
    if (ids[pair] < 0) continue;
    const int rank = ids[pair] / (experts / ranks);
    uint8_t* goes = &token_in_rank[pair / top_k * ranks + rank];
    histogram[ids[pair]] += 1;
    tokens_per_rank[rank] += !*goes;
    *goes = 1;
  }

  const char* not_made[] = {"offsets", "gather", "scatter", "gate_scales", "expert_map"};
  for (size_t i = 0; i < sizeof not_made / sizeof *not_made; ++i) rl_tensor_named(call, not_made[i])->data = NULL;
  return NULL;
}

const char* rl_describe_stage(rl_stage_tier* tier) {
  if (strcmp(tier->stage, "layout") != 0) return "it is a layout tier: add --stage layout";
  tier->version = RL_STAGE_INTERFACE_VERSION;
  tier->device = RL_DEVICE_CPU;
  tier->declines = declines;
  tier->launch = layout;
  return NULL;
}
