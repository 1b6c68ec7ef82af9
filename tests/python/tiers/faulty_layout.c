/* Layout, dispatch and combine on the CPU, with the fault that `?fault=NAME` plants. Rows must be fp32. */
#include <routerlab/layout_plugin.h>
#include <signal.h>
#include <string.h>

#define PLANTED(name) (strcmp(context, "fault=" name) == 0)

static int rank_of(const rl_layout_batch* batch, int expert) {
  if (batch->placement == RL_PLACEMENT_ROUND_ROBIN) return expert % batch->ranks;
  const int few = batch->experts / batch->ranks, in_larger_runs = batch->experts % batch->ranks * (few + 1);
  return expert < in_larger_runs ? expert / (few + 1) : batch->experts % batch->ranks + (expert - in_larger_runs) / few;
}

static int id_at(void* context, const rl_layout_batch* batch, int pair) {
  const int32_t* ids = batch->ids.data;
  const int slot = pair % batch->top_k;
  if (PLANTED("wrap") && ids[pair] < 0) return batch->experts - 1;
  if (PLANTED("repeat") && slot == 1) return ids[pair - 1];
  for (int earlier = pair - slot; PLANTED("bit_matrix") && earlier < pair; ++earlier) {
    if (ids[earlier] == ids[pair]) return -1;
  }
  return ids[pair];
}

static void sort_pairs(void* context, rl_layout_batch* batch) {
  const int pairs = (int)batch->tokens * batch->top_k;
  int32_t *histogram = batch->histogram.data, *offsets = batch->offsets.data;
  int32_t *gather = batch->gather.data, *scatter = batch->scatter.data;
  float* scales = batch->gate_scales.data;
  for (int pair = 0; pair < pairs; ++pair) {
    scatter[pair] = -1;
    if (!PLANTED("tail")) gather[pair] = -1;
    scales[pair] = 0;
  }
  int place = offsets[0] = 0;
  for (int expert = 0; expert < batch->experts; ++expert) {
    for (int step = 0; step < pairs; ++step) {
      const int pair = PLANTED("unstable") ? pairs - 1 - step : step;
      if (id_at(context, batch, pair) != expert) continue;
      gather[place] = pair;
      scales[place] = ((const float*)batch->weights.data)[pair];
      scatter[pair] = place++;
    }
    histogram[expert] = place - offsets[expert];
    offsets[expert + 1] = place;
  }
  if (PLANTED("overrun")) offsets[batch->experts + 1] = place;
  if (PLANTED("stale")) histogram[0] += (*(int32_t*)batch->workspace)++;
}

static const char* layout(void* context, rl_layout_batch* batch) {
  if (PLANTED("error")) return "the kernel's own words";
  if (PLANTED("segfault") && batch->tokens > 1) raise(SIGSEGV);
  if (PLANTED("idle") && batch->tokens == 0) return NULL;
  sort_pairs(context, batch);
  int32_t *tokens_per_rank = batch->tokens_per_rank.data, *expert_map = batch->expert_map.data;
  uint8_t* token_in_rank = batch->token_in_rank.data;
  memset(tokens_per_rank, 0, batch->ranks * sizeof *tokens_per_rank);
  memset(token_in_rank, 0, batch->tokens * batch->ranks);
  for (int pair = 0; pair < batch->tokens * batch->top_k; ++pair) {
    if (id_at(context, batch, pair) < 0) continue;
    const int rank = rank_of(batch, id_at(context, batch, pair));
    uint8_t* goes = &token_in_rank[pair / batch->top_k * batch->ranks + rank];
    tokens_per_rank[rank] += !*goes || PLANTED("twice");
    *goes = 1;
  }
  for (int expert = 0, local = 0; expert < batch->experts; ++expert)
    expert_map[expert] = rank_of(batch, expert) != batch->rank ? -1 : PLANTED("global") ? expert : local++;
  return NULL;
}

static float* row_of(const rl_matrix* matrix, int64_t row) { return (float*)matrix->data + row * matrix->stride; }

static const char* dispatch(void* context, rl_layout_batch* batch) {
  int32_t* packed_tokens = batch->packed_tokens.data;
  int row = 0;
  for (int rank = 0; rank < batch->ranks; ++rank) {
    for (int token = 0; token < batch->tokens; ++token) {
      if (!((const uint8_t*)batch->token_in_rank.data)[token * batch->ranks + rank]) continue;
      if (!PLANTED("padding")) memset(row_of(&batch->packed, row), 0, batch->packed.columns * sizeof(float));
      const float* from = PLANTED("stride") ? (float*)batch->hidden.data + token * batch->hidden.columns
                                            : row_of(&batch->hidden, token);
      memcpy(row_of(&batch->packed, row), from, batch->hidden.columns * sizeof(float));
      packed_tokens[row++] = token;
    }
  }
  while (row < batch->packed.rows) packed_tokens[row++] = -1;
  return NULL;
}

static const char* combine(void* context, rl_layout_batch* batch) {
  rl_matrix rows = batch->expert_rows;
  if (PLANTED("leak")) rows.stride = batch->combined.columns;
  for (int token = 0; token < batch->tokens; ++token) {
    float* sums = memset(row_of(&batch->combined, token), 0, batch->combined.columns * sizeof(float));
    for (int rank = 0; rank < (PLANTED("by_rank") ? batch->ranks : 1); ++rank) {
      for (int pair = token * batch->top_k; pair < (token + 1) * batch->top_k; ++pair) {
        const int place = ((const int32_t*)batch->scatter.data)[pair];
        if (place < 0 || (PLANTED("by_rank") && rank_of(batch, id_at(context, batch, pair)) != rank)) continue;
        const float weight = ((const float*)batch->weights.data)[pair] * (PLANTED("weight") ? 1.00001F : 1);
        for (int column = 0; column < batch->combined.columns; ++column)
          sums[column] += weight * row_of(&rows, place)[column];
      }
    }
  }
  return NULL;
}

static size_t workspace_bytes(void* context, const rl_layout_batch* batch) {
  (void)context;
  (void)batch;
  return sizeof(int32_t);
}

const char* rl_describe_layout(rl_layout_tier* tier) {
  tier->version = RL_LAYOUT_INTERFACE_VERSION;
  tier->device = RL_DEVICE_CPU;
  tier->context = (void*)tier->parameters;
  tier->workspace_bytes = workspace_bytes;
  tier->layout = layout;
  tier->dispatch = dispatch;
  tier->combine = combine;
  return NULL;
}
