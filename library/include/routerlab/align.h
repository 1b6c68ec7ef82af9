/* routerlab's moe_align_block_size for your own program: expert ids to the block-aligned tables that expert kernels
 * read, with each expert's pairs in rising order. Link routerlab::route. Every function returns NULL when all is well,
 * or else a message that stays valid until the thread's next call.
 */
#ifndef ROUTERLAB_ALIGN_H
#define ROUTERLAB_ALIGN_H

#include <routerlab/route.h>

#ifdef __cplusplus
extern "C" {
#endif

/* It is written to its end, however long. One whose data is NULL is left out. */
typedef struct rl_table {
  int32_t* data;
  int64_t length;
} rl_table;

/* Start from zeros. A pair is token x k + slot. Its expert is its id, or with a map the entry at its id. A pair whose
 * id or entry is outside [0, E), such as -1, is in no table. */
typedef struct rl_align_call {
  rl_matrix ids;             /* [M, k] int32, with dense rows. They may repeat */
  int32_t experts;           /* E, over all ranks */
  int32_t block_size;        /* from 1 to 1024 */
  const int32_t* expert_map; /* [E], or NULL. With `pdl` it is read early, as a router's tables are */

  rl_table sorted_token_ids;    /* each expert's pairs, padded to whole blocks with M k; then M k */
  rl_table expert_ids;          /* each block's expert; then -1 */
  rl_table block_pid_map;       /* (the block's number within its expert << 16) + its expert; then -1 */
  int32_t* token_offs_pad;      /* [E + 1] the blocks before each expert, or NULL */
  int32_t* num_tokens_post_pad; /* [1] the places in the blocks that are used, or NULL */

  /* For the GPU only, and as in rl_route_call. */
  void* stream;
  void* workspace;
  size_t workspace_bytes;
  int32_t pdl;
} rl_align_call;

typedef struct rl_align_room {
  int64_t places; /* of sorted_token_ids */
  int64_t blocks; /* of expert_ids and block_pid_map */
  size_t workspace_bytes;
} rl_align_room;

/* Enough for any ids of this shape, or of fewer rows. It reads only `experts`, `block_size` and the shape of `ids`. */
RL_ROUTE_API const char* rl_align_sizes(const rl_align_call* call, rl_align_room* room);

/* Queues the tables on the current device. With a workspace given, it neither allocates nor synchronises. */
RL_ROUTE_API const char* rl_align(const rl_align_call* call);

/* The same tables, from and to host memory. It needs no GPU. */
RL_ROUTE_API const char* rl_align_on_cpu(const rl_align_call* call);

#ifdef __cplusplus
}
#endif

#endif /* ROUTERLAB_ALIGN_H */
