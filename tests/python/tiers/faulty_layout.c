/* Layout, dispatch and combine on the CPU, with the fault that `?fault=NAME` plants. Rows must be fp32. */
#include <routerlab/stage.h>
#include <signal.h>

#define PLANTED(name) (strcmp(context, "fault=" name) == 0)
#define TENSOR(name) rl_tensor_named(batch, #name)
#define NUMBER(name) ((int)rl_setting_named(batch, #name)->number)

static int rank_of(const rl_call* batch, int expert) {
  if (strcmp(rl_setting_named(batch, "placement")->text, "round-robin") == 0) return expert % NUMBER(ranks);
  const int few = NUMBER(experts) / NUMBER(ranks), in_larger_runs = NUMBER(experts) % NUMBER(ranks) * (few + 1);
  return expert < in_larger_runs ? expert / (few + 1)
                                 : NUMBER(experts) % NUMBER(ranks) + (expert - in_larger_runs) / few;
}

static int id_at(void* context, const rl_call* batch, int pair) {
  const int32_t* ids = TENSOR(ids)->data;
  const int slot = pair % NUMBER(top_k);
  if (PLANTED("wrap") && ids[pair] < 0) return NUMBER(experts) - 1;
  if (PLANTED("repeat") && slot == 1) return ids[pair - 1];
  for (int earlier = pair - slot; PLANTED("bit_matrix") && earlier < pair; ++earlier) {
    if (ids[earlier] == ids[pair]) return -1;
  }
  return ids[pair];
}

static void sort_pairs(void* context, rl_call* batch) {
  const int pairs = (int)batch->tokens * NUMBER(top_k);
  int32_t *histogram = TENSOR(histogram)->data, *offsets = TENSOR(offsets)->data;
  int32_t *gather = TENSOR(gather)->data, *scatter = TENSOR(scatter)->data;
  float* scales = TENSOR(gate_scales)->data;
  for (int pair = 0; pair < pairs; ++pair) {
    scatter[pair] = -1;
    if (!PLANTED("tail")) gather[pair] = -1;
    scales[pair] = 0;
  }
  int place = offsets[0] = 0;
  for (int expert = 0; expert < NUMBER(experts); ++expert) {
    for (int step = 0; step < pairs; ++step) {
      const int pair = PLANTED("unstable") ? pairs - 1 - step : step;
      if (id_at(context, batch, pair) != expert) continue;
      gather[place] = pair;
      scales[place] = ((const float*)TENSOR(weights)->data)[pair];
      scatter[pair] = place++;
    }
    histogram[expert] = place - offsets[expert];
    offsets[expert + 1] = place;
  }
  if (PLANTED("overrun")) offsets[NUMBER(experts) + 1] = place;
  if (PLANTED("stale")) histogram[0] += (*(int32_t*)batch->workspace)++;
}

static const char* layout(void* context, rl_call* batch) {
  if (PLANTED("error")) return "the kernel's own words";
  if (PLANTED("segfault") && batch->tokens > 1) raise(SIGSEGV);
  if (PLANTED("idle") && batch->tokens == 0) return NULL;
  sort_pairs(context, batch);
  int32_t *tokens_per_rank = TENSOR(tokens_per_rank)->data, *expert_map = TENSOR(expert_map)->data;
  uint8_t* token_in_rank = TENSOR(token_in_rank)->data;
  memset(tokens_per_rank, 0, NUMBER(ranks) * sizeof *tokens_per_rank);
  memset(token_in_rank, 0, batch->tokens * NUMBER(ranks));
  for (int pair = 0; pair < batch->tokens * NUMBER(top_k); ++pair) {
    if (id_at(context, batch, pair) < 0) continue;
    const int rank = rank_of(batch, id_at(context, batch, pair));
    uint8_t* goes = &token_in_rank[pair / NUMBER(top_k) * NUMBER(ranks) + rank];
    tokens_per_rank[rank] += !*goes || PLANTED("twice");
    *goes = 1;
  }
  for (int expert = 0, local = 0; expert < NUMBER(experts); ++expert)
    expert_map[expert] = rank_of(batch, expert) != NUMBER(rank) ? -1 : PLANTED("global") ? expert : local++;
  return NULL;
}

static float* row_of(const rl_tensor* matrix, int64_t row) { return (float*)matrix->data + row * matrix->strides[0]; }

static const char* dispatch(void* context, rl_call* batch) {
  int32_t* packed_tokens = TENSOR(packed_tokens)->data;
  int row = 0;
  for (int rank = 0; rank < NUMBER(ranks); ++rank) {
    for (int token = 0; token < batch->tokens; ++token) {
      if (!((const uint8_t*)TENSOR(token_in_rank)->data)[token * NUMBER(ranks) + rank]) continue;
      if (!PLANTED("padding")) memset(row_of(TENSOR(packed), row), 0, TENSOR(packed)->shape[1] * sizeof(float));
      const float* from = PLANTED("stride") ? (float*)TENSOR(hidden)->data + token * TENSOR(hidden)->shape[1]
                                            : row_of(TENSOR(hidden), token);
      memcpy(row_of(TENSOR(packed), row), from, TENSOR(hidden)->shape[1] * sizeof(float));
      packed_tokens[row++] = token;
    }
  }
  while (row < TENSOR(packed)->shape[0]) packed_tokens[row++] = -1;
  return NULL;
}

static const char* combine(void* context, rl_call* batch) {
  rl_tensor rows = *TENSOR(expert_rows);
  if (PLANTED("leak")) rows.strides[0] = TENSOR(combined)->shape[1];
  for (int token = 0; token < batch->tokens; ++token) {
    float* sums = memset(row_of(TENSOR(combined), token), 0, TENSOR(combined)->shape[1] * sizeof(float));
    for (int rank = 0; rank < (PLANTED("by_rank") ? NUMBER(ranks) : 1); ++rank) {
      for (int pair = token * NUMBER(top_k); pair < (token + 1) * NUMBER(top_k); ++pair) {
        const int place = ((const int32_t*)TENSOR(scatter)->data)[pair];
        if (place < 0 || (PLANTED("by_rank") && rank_of(batch, id_at(context, batch, pair)) != rank)) continue;
        const float weight = ((const float*)TENSOR(weights)->data)[pair] * (PLANTED("weight") ? 1.00001F : 1);
        for (int column = 0; column < TENSOR(combined)->shape[1]; ++column)
          sums[column] += weight * row_of(&rows, place)[column];
      }
    }
  }
  return NULL;
}

static size_t workspace_bytes(void* context, const rl_call* batch) {
  (void)context;
  (void)batch;
  return sizeof(int32_t);
}

static const char* launch(void* context, rl_call* batch) {
  if (strcmp(batch->step, "layout") == 0) return layout(context, batch);
  return strcmp(batch->step, "dispatch") == 0 ? dispatch(context, batch) : combine(context, batch);
}

const char* rl_describe_stage(rl_stage_tier* tier) {
  tier->version = RL_STAGE_INTERFACE_VERSION;
  tier->device = RL_DEVICE_CPU;
  tier->context = (void*)tier->parameters;
  tier->steps = "dispatch,combine";
  tier->workspace_bytes = workspace_bytes;
  tier->launch = launch;
  return NULL;
}
