/* routerlab's C interface for a kernel of any stage but the router: `router-verify --stage norm --tiers ./libmine.so`.
 *
 * Export rl_describe_stage. Nothing needs to be linked. Each stage's page in docs/ names its tensors and settings.
 * Every function returns NULL when all is well, or else a message that stays valid until the next call. Later versions
 * only add members at the ends of rl_call and rl_stage_tier.
 */
#ifndef ROUTERLAB_STAGE_H
#define ROUTERLAB_STAGE_H

#include <string.h>

#include "plugin.h"

#ifdef __cplusplus
extern "C" {
#endif

#define RL_STAGE_INTERFACE_VERSION 2
#define RL_MAX_AXES 4

/* Types, beside RL_BF16 and its kin. */
enum {
  RL_BOOL = 5, /* one byte, 0 or 1 */
  RL_UINT8 = 6 /* packed weights, and their scales */
};
enum {
  RL_ROLE_WEIGHT = 0,    /* constant, so it may be read before the PDL wait. It is cold when timed */
  RL_ROLE_PARAMETER = 1, /* likewise, but it stays warm */
  RL_ROLE_INPUT = 2,
  RL_ROLE_IN_OUT = 3, /* read, and then written in place */
  RL_ROLE_OUTPUT = 4  /* it arrives pre-filled, between guard bands */
};

/* In the memory of the tier's device. Instead of writing a result, `launch` may point `data` at memory of the tier's
 * own that stays valid until its next launch, and set `dtype` and `strides` to suit; or set `data` to NULL. */
typedef struct rl_tensor {
  const char* name;
  void* data;
  int32_t role;
  int32_t dtype;
  int32_t axes;
  int64_t shape[RL_MAX_AXES];
  int64_t strides[RL_MAX_AXES]; /* in elements. The last axis has 1 */
} rl_tensor;

typedef struct rl_setting {
  const char* name;
  const char* text; /* NULL for a number or a truth value */
  double number;
  int32_t dtype; /* RL_INT64, RL_BOOL, or RL_FP32 for any other number */
} rl_setting;

typedef struct rl_call {
  const char* step; /* the stage's name, or another of the tier's `steps` */
  int64_t tokens;   /* M, which may be 0 */
  rl_tensor* tensors;
  const rl_setting* settings;
  int32_t tensor_count;
  int32_t setting_count;
  void* workspace;   /* as `workspace_bytes` asked; zeros before the first launch */
  void* stream;      /* the cudaStream_t for all work. It may be capturing a graph */
  int32_t pdl;       /* whether programmatic dependent launch is wanted */
  int32_t verifying; /* 0 while the call is timed or traced. With 2, launch nothing ahead of the kernel */
  void* prepared;    /* in `launch`: what `prepare` made of these weights */
} rl_call;

/* A tier must set `version` and `launch`. */
typedef struct rl_stage_tier {
  /* From routerlab. */
  int32_t host_version;
  int32_t has_gpu;
  const char* stage;      /* that is being run: "layout". A tier that does only later steps sets it to one of those */
  const char* parameters; /* what follows '?' in the tier's name, or "" */
  const char* arguments;  /* the tensors that the stage gives, in order, such as "ids,weights" */

  int32_t version;           /* set it to RL_STAGE_INTERFACE_VERSION */
  int32_t device;            /* RL_DEVICE_GPU unless set */
  const char* unavailable;   /* NULL, or why this machine cannot run the tier */
  const char* versions;      /* NULL, or for reports: "mylib=1.2,other=3" */
  const char* steps;         /* NULL, or the stage's further steps that it does: "dispatch,combine" */
  const char* preconditions; /* as in rl_tier */
  int32_t batch_invariant;
  int32_t warm_up_count; /* one launch at each of these sizes; with none, one at the smallest that the tier takes */
  const int64_t* warm_up_sizes;
  void* context; /* handed to the functions below */

  /* The first two get a call whose tensors have no data. `declines` returns why the tier does not take it. */
  const char* (*declines)(void* context, const rl_call* call);
  size_t (*workspace_bytes)(void* context, const rl_call* call);
  const char* (*launch)(void* context, rl_call* call);

  /* From version 2. `prepare` gets a call in which only the weights and parameters have data, before the first launch
   * on them. It is never timed or captured. What it makes is released when those or the settings are gone. */
  const char* (*prepare)(void* context, const rl_call* call, void** prepared);
  void (*release)(void* context, void* prepared);
  /* NULL, or what its stage's page lets it declare, named as in @routerlab.tier: "precision=fp32,tanh_sigmoid=1" */
  const char* declarations;
} rl_stage_tier;

/* Called once for each time that the tier is named. A message means bad parameters, and exit code 2. */
__attribute__((visibility("default"))) const char* rl_describe_stage(rl_stage_tier* tier);

/* NOLINTBEGIN(modernize-use-nullptr): this is C */
/* Both give NULL if the call has none of that name. */
static inline rl_tensor* rl_tensor_named(const rl_call* call, const char* name) {
  for (int32_t i = 0; i < call->tensor_count; ++i) {
    if (strcmp(call->tensors[i].name, name) == 0) return &call->tensors[i];
  }
  return NULL;
}

static inline const rl_setting* rl_setting_named(const rl_call* call, const char* name) {
  for (int32_t i = 0; i < call->setting_count; ++i) {
    if (strcmp(call->settings[i].name, name) == 0) return &call->settings[i];
  }
  return NULL;
}
/* NOLINTEND(modernize-use-nullptr) */

#ifdef __cplusplus
}
#endif

#endif /* ROUTERLAB_STAGE_H */
