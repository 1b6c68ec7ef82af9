/* The tables that DeepEP's dispatch needs, in plain C, as a layout plug-in that needs no GPU.
 *
 *   cc -O2 -shared -fPIC -Iruntime/include examples/layout_plugin.c -o libmine.so
 *   router-verify --ep 8 --dp 2 --tiers ./libmine.so
 */
#include <routerlab/layout_plugin.h>
#include <string.h>

static const char* declines(void* context, const rl_layout_batch* batch) {
  (void)context;
  if (batch->placement != RL_PLACEMENT_CONTIGUOUS) return "it places experts only in contiguous runs";
  return batch->experts % batch->ranks == 0 ? NULL : "the ranks must divide the experts";
}

static const char* layout(void* context, rl_layout_batch* batch) {
  (void)context;
  const int32_t* ids = batch->ids.data;
  int32_t* histogram = batch->histogram.data;
  int32_t* tokens_per_rank = batch->tokens_per_rank.data;
  uint8_t* token_in_rank = batch->token_in_rank.data;
  memset(histogram, 0, batch->experts * sizeof *histogram);
  memset(tokens_per_rank, 0, batch->ranks * sizeof *tokens_per_rank);
  memset(token_in_rank, 0, batch->tokens * batch->ranks);

  for (int64_t pair = 0; pair < batch->tokens * batch->top_k; ++pair) {
    if (ids[pair] < 0) continue;
    const int rank = ids[pair] / (batch->experts / batch->ranks);
    uint8_t* goes = &token_in_rank[pair / batch->top_k * batch->ranks + rank];
    histogram[ids[pair]] += 1;
    tokens_per_rank[rank] += !*goes;
    *goes = 1;
  }

  /* It makes none of the other tables. */
  batch->offsets.data = batch->gather.data = batch->scatter.data = NULL;
  batch->gate_scales.data = batch->expert_map.data = NULL;
  return NULL;
}

const char* rl_describe_layout(rl_layout_tier* tier) {
  tier->version = RL_LAYOUT_INTERFACE_VERSION;
  tier->device = RL_DEVICE_CPU;
  tier->declines = declines;
  tier->layout = layout;
  return NULL;
}
