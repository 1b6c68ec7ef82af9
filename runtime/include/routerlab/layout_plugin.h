/* routerlab's C interface for your own layout kernel: `router-verify --ep 8 --tiers ./libmine.so`.
 *
 * Export rl_describe_layout. The conventions are those of plugin.h, and docs/parallelism.md defines the tables.
 */
#ifndef ROUTERLAB_LAYOUT_PLUGIN_H
#define ROUTERLAB_LAYOUT_PLUGIN_H

#include "plugin.h"

#ifdef __cplusplus
extern "C" {
#endif

#define RL_LAYOUT_INTERFACE_VERSION 1

enum { RL_BOOL = 5 }; /* a type of rl_matrix: one byte, 0 or 1 */
enum { RL_PLACEMENT_CONTIGUOUS = 0, RL_PLACEMENT_ROUND_ROBIN = 1 };

/* One rank's batch. A step gets only its own matrices, and a table of one dimension is a single column. All but
 * `hidden` are dense. Outputs arrive pre-filled and between guard bands. Instead of writing a table, `layout` may set
 * its `data` to NULL, or point it at memory of its own, of any integer type, that stays valid until its next call. */
typedef struct rl_layout_batch {
  int64_t tokens; /* M, which may be 0 */
  int32_t top_k;
  int32_t experts;
  int32_t ranks;
  int32_t rank; /* the caller's, for expert_map */
  int32_t placement;
  int32_t has_unrouted; /* whether some id is -1. For `declines`: an engine would not tell you */
  int32_t has_repeats;  /* whether some token lists an expert twice. Likewise */
  int32_t pdl;
  int32_t verifying;
  void* workspace; /* for `layout`, as `workspace_bytes` asked; zeros before the first call */
  void* stream;    /* the cudaStream_t for all work. It may be capturing a graph */

  rl_matrix ids;     /* [M, k] int32, for every step */
  rl_matrix weights; /* [M, k] fp32, for `layout` and `combine` */

  /* What `layout` writes. */
  rl_matrix histogram;       /* [E] int32 */
  rl_matrix offsets;         /* [E + 1] int32 */
  rl_matrix gather;          /* [M k] int32 */
  rl_matrix scatter;         /* [M k] int32; `combine` reads it */
  rl_matrix gate_scales;     /* [M k] fp32 */
  rl_matrix tokens_per_rank; /* [R] int32; `dispatch` reads it */
  rl_matrix token_in_rank;   /* [M, R] bool; `dispatch` reads it */
  rl_matrix expert_map;      /* [E] int32 */

  rl_matrix hidden;        /* [M, H]: `dispatch` reads it */
  rl_matrix packed;        /* [M min(k, R), padded H]: `dispatch` writes it */
  rl_matrix packed_tokens; /* [M min(k, R)] int32: `dispatch` writes it */
  rl_matrix expert_rows;   /* [M k, padded H]: `combine` reads it */
  rl_matrix combined;      /* [M, H]: `combine` writes it */
} rl_layout_batch;

/* A tier must set `version` and `layout`. */
typedef struct rl_layout_tier {
  /* From routerlab. */
  int32_t host_version;
  int32_t has_gpu;
  const char* parameters; /* what follows '?' in the tier's name, or "" */

  int32_t version;         /* set it to RL_LAYOUT_INTERFACE_VERSION */
  int32_t device;          /* RL_DEVICE_GPU unless set */
  const char* unavailable; /* NULL, or why this machine cannot run the tier */
  const char* versions;    /* NULL, or for reports: "mylib=1.2,other=3" */
  void* context;           /* handed to the functions below */

  /* Both are about `layout`, and get a batch that has shapes and no data. */
  const char* (*declines)(void* context, const rl_layout_batch* batch);
  size_t (*workspace_bytes)(void* context, const rl_layout_batch* batch);

  const char* (*layout)(void* context, rl_layout_batch* batch);
  /* Where one is NULL, the round trip uses the built-in kernel of the tier's device. */
  const char* (*dispatch)(void* context, rl_layout_batch* batch);
  const char* (*combine)(void* context, rl_layout_batch* batch);
} rl_layout_tier;

/* Called once for each time that the tier is named. A message means bad parameters, and exit code 2. */
__attribute__((visibility("default"))) const char* rl_describe_layout(rl_layout_tier* tier);

#ifdef __cplusplus
}
#endif

#endif /* ROUTERLAB_LAYOUT_PLUGIN_H */
