/* routerlab's C interface for your own router kernel: `router-verify --tiers ./libmine.so`.
 *
 * Export rl_describe_tier. Nothing needs to be linked. Every function returns NULL when all is well, or else a message
 * that stays valid until the next call. Later versions only add members at the ends of structs, and never to
 * rl_matrix or rl_router.
 */
#ifndef ROUTERLAB_PLUGIN_H
#define ROUTERLAB_PLUGIN_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define RL_INTERFACE_VERSION 2

enum { RL_DEFAULT = -1 };
enum { RL_BF16 = 0, RL_FP16 = 1, RL_FP32 = 2, RL_INT32 = 3, RL_INT64 = 4 };
enum { RL_SOFTMAX = 0, RL_SIGMOID = 1, RL_SQRTSOFTPLUS = 2 };
enum { RL_GROUP_TOP2SUM = 0, RL_GROUP_MAX = 1 };
enum { RL_STAGE_LOGITS = 0, RL_STAGE_GATE = 1, RL_STAGE_ROUTE = 2 };
enum { RL_DEVICE_CPU = 0, RL_DEVICE_GPU = 1 };

/* Row-major, in the memory of the tier's device. `data` is NULL for one that is absent. */
typedef struct rl_matrix {
  void* data;
  int32_t dtype;
  int64_t rows;
  int64_t columns;
  int64_t stride; /* elements from one row to the next */
} rl_matrix;

/* Constant from `prepare` to `release`, so a kernel may read it before its PDL wait. */
typedef struct rl_router {
  int32_t hidden; /* 0 when a fixture has only logits */
  int32_t experts;
  int32_t top_k;
  int32_t scoring;
  int32_t renormalize;
  int32_t groups;
  int32_t top_groups;
  int32_t group_score;
  double epsilon;
  double scale;
  rl_matrix weight;            /* [E, H] */
  rl_matrix bias;              /* [1, E], or absent */
  const float* selection_bias; /* [E], or NULL */
  const float* expert_scale;   /* [E], or NULL */
  const int32_t* hash_table;   /* [vocabulary, k], or NULL */
  int32_t vocabulary;
} rl_router;

/* The further options of the formula (docs/routing.md). As constant as the router. */
typedef struct rl_options {
  size_t size; /* sizeof(rl_options) */
  double logit_scale;
  double soft_cap;
  double sum_floor;
  double mixer_threshold;
  int32_t bias_on_logits;
  int32_t group_best;
  int32_t group_quota;
  int32_t shared_experts;
  int32_t zero_experts;
  int32_t image_token_first;
  int32_t image_token_last;
  int32_t replica_columns;
  const float* image_bias; /* [E], or NULL */
  const int32_t* replicas; /* [E, replica_columns], padded with -1; or NULL */
  int32_t has_given_ids;   /* whether every batch comes with given_ids */
} rl_options;

/* An initialiser for options that change nothing. */
#define RL_DEFAULT_OPTIONS \
  { sizeof(rl_options), 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, -1, 0, NULL, NULL, 0 }

/* Every rl_router that routerlab hands to a tier is the first member of one of these. */
typedef struct rl_extended_router {
  rl_router router;
  rl_options options;
} rl_extended_router;

/* For the pointer that a tier's function was given, and not for a copy of the router. */
#define RL_OPTIONS_OF(router) (&((const rl_extended_router*)(router))->options)

/* Outputs arrive pre-filled and between guard bands. Instead of writing one, `launch` may point it at memory of the
 * tier's own, of any type and stride, that stays valid until the tier's next launch; or set `data` to NULL. */
typedef struct rl_batch {
  int64_t tokens;            /* M */
  rl_matrix hidden;          /* [M, H]: the input, but for a gate */
  rl_matrix logits;          /* [M, E]: a gate's input, else an output */
  rl_matrix ids;             /* [M, k + shared_slots] int32 */
  rl_matrix weights;         /* [M, k + shared_slots] fp32 */
  const int32_t* token_ids;  /* [M], or NULL */
  const uint8_t* is_padding; /* [M], or NULL; only for a tier that sets takes_padding */
  void* workspace;           /* as `workspace_bytes` asked; zeros before the first launch */
  void* stream;              /* the cudaStream_t for all work. It may be capturing a graph */
  int32_t pdl;               /* whether programmatic dependent launch is wanted */
  int32_t verifying;         /* 0 while the call is timed or traced. With 2, launch nothing ahead of the kernel */
  const int32_t* given_ids;  /* [M, k] dense, or NULL */
} rl_batch;

/* For `--checks gradients`. All are fp32, and rows may lie apart. */
typedef struct rl_gradients {
  rl_matrix of_logits;  /* [M, E], given: the loss's gradient by the logits that the tier returns */
  rl_matrix of_weights; /* [M, k + shared_slots], given: by its weights, in its own order. No columns without those */
  rl_matrix of_input;   /* to be written: by the hidden states, or by a gate's logits */
  rl_matrix of_weight;  /* [E, H], to be written. No data for a gate */
  rl_matrix of_bias;    /* [E, 1], likewise. It is not read if the router has no bias */
} rl_gradients;

/* routerlab fills in the defaults that the comments give. A tier must set `version` and `launch`. */
typedef struct rl_tier {
  /* From routerlab. */
  int32_t host_version;
  int32_t has_gpu;
  const char* parameters; /* what follows '?' in the tier's name: "key=value&other=2", or "" */

  int32_t version;         /* set it to RL_INTERFACE_VERSION */
  int32_t stage;           /* RL_STAGE_LOGITS. With RL_DEFAULT, a launch that leaves no ids gets the built-in gate */
  int32_t device;          /* RL_DEVICE_GPU */
  const char* unavailable; /* NULL, or why this machine cannot run the tier */
  const char* versions;    /* NULL, or for reports: "mylib=1.2,other=3" */

  /* What the tier declares (docs/verification.md). */
  int32_t logits_dtype;      /* of the logits that it writes, or reads if a gate. RL_DEFAULT: as --logits-dtype */
  int32_t writes_logits;     /* 0: a route gets no buffer for logits */
  int32_t logits_precision;  /* RL_DEFAULT: the type of the logits that it returns, else fp32 */
  int32_t scores_precision;  /* likewise */
  int32_t weights_precision; /* likewise */
  int32_t rounds_before_bias;
  int32_t tanh_sigmoid;
  int32_t defers_scale;
  int32_t shared_slots;
  double shared_weight; /* 1 */
  int32_t takes_padding;
  int32_t batch_invariant;

  /* The warm-up is `warm_up`, if set, and then one launch at each of these batch sizes. With neither it is one launch
   * at the smallest size that the tier takes. */
  const int64_t* warm_up_sizes;
  int32_t warm_up_count;

  void* context; /* handed to the functions below, of which only `launch` is needed */

  /* Returns why the tier declines this case. The batch has its shapes, types and strides, and no data. */
  const char* (*declines)(void* context, const rl_router* router, const rl_batch* batch);
  /* Never timed: pack weights here. Many states live at once, since cold timings rotate through copies of a router. */
  const char* (*prepare)(void* context, const rl_router* router, void* stream, void** state);
  void (*release)(void* context, void* state);
  size_t (*workspace_bytes)(void* context, const rl_router* router, int64_t tokens);
  const char* (*warm_up)(void* context, void* state, const rl_router* router, void* stream);
  const char* (*launch)(void* context, void* state, const rl_router* router, rl_batch* batch);

  /* NULL, or the probes whose inputs its callers never give it, each with a reason if you like (docs/probes.md):
   * "empty-batch;non-finite=the caller zeroes padding rows". Reports show them. */
  const char* preconditions;

  /* 0, or what the tier adds to the sum of scores, or clamps that sum to, whatever the rule says. At most 1e-3. */
  double epsilon;

  /* NULL, or the further options that the tier follows, by their names in docs/routing.md: "soft_cap,replicas". It
   * counts as declining a router that needs any other. A tier of RL_STAGE_LOGITS needs none. */
  const char* options;

  /* The rest is for a tier that stands for others, as `vllm` does. */

  /* NULL, or changes the declarations in a copy of this struct to those that hold for this router. */
  const char* (*declare)(void* context, const rl_router* router, struct rl_tier* copy);
  /* 1: a route that serves as a logits or a gate tier too. It is then opened again, with the parameter "stage=gate". */
  int32_t has_halves;
  const char* warning; /* NULL, or a sentence for the user and the report */

  /* NULL, or all that `launch` does, and then the backward pass (docs/training.md). */
  const char* (*differentiate)(void* context, void* state, const rl_router* router, rl_batch* batch,
                               const rl_gradients* gradients);
} rl_tier;

/* Called once for each time that the tier is named. A message means bad parameters, and exit code 2. */
__attribute__((visibility("default"))) const char* rl_describe_tier(rl_tier* tier);

#ifdef __cplusplus
}
#endif

#endif /* ROUTERLAB_PLUGIN_H */
