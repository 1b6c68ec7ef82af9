/* routerlab's router for your own program: hidden states to expert ids and weights, with the same bits for a token at
 * every batch size. Link routerlab::route. Every function returns NULL when all is well, or else a message that stays
 * valid until the thread's next call.
 */
#ifndef ROUTERLAB_ROUTE_H
#define ROUTERLAB_ROUTE_H

#include <routerlab/plugin.h> /* for rl_router, rl_options and rl_matrix */

#ifdef __cplusplus
extern "C" {
#endif

#define RL_ROUTE_API __attribute__((visibility("default")))

/* Start from zeros. The batch size M is hidden.rows. */
typedef struct rl_route_call {
  rl_matrix hidden;          /* [M, H] */
  rl_matrix logits;          /* [M, E], or absent. The gate reads them as they are stored, else as fp32 */
  rl_matrix ids;             /* [M, k] int32, best first. Leave out ids and weights for logits alone */
  rl_matrix weights;         /* [M, k] fp32 */
  const int32_t* token_ids;  /* [M], for a router with a hash table or an image bias */
  const uint8_t* is_padding; /* [M], or NULL. A row that is not 0 here gets id -1 and weight 0 */

  /* For the GPU only. */
  void* stream;    /* a cudaStream_t. It may be capturing a graph */
  void* workspace; /* NULL is safe on any mix of threads, streams and graphs: the library finds the memory */
  size_t workspace_bytes;
  int32_t
      pdl; /* 1: read the router early too. docs/library.md has the rule for what the kernels ahead may then write */
} rl_route_call;

/* Queues the router on the current device. With a workspace given, it neither allocates nor synchronises. */
RL_ROUTE_API const char* rl_route(const rl_router* router, const rl_route_call* call);

/* Device memory, aligned to 16 bytes, or NULL if there is none. It may hold anything. */
typedef void* (*rl_allocate)(size_t bytes, void* context);

/* rl_route for a program with a stream-ordered allocator of its own, such as torch's. It calls `allocate` once at most,
 * for memory that only this call's kernels use. Free that in the order of the call's stream after it returns. */
RL_ROUTE_API const char* rl_route_with_allocator(const rl_router* router, const rl_route_call* call,
                                                 rl_allocate allocate, void* context);

/* The same with the further options of the formula. Start those from RL_DEFAULT_OPTIONS. `given_ids` is [M, k], dense.
 * Any of `options`, `given_ids` and `allocate` may be NULL. */
RL_ROUTE_API const char* rl_route_extended(const rl_router* router, const rl_options* options,
                                           const rl_route_call* call, const int32_t* given_ids, rl_allocate allocate,
                                           void* context);

/* The workspace for batches of up to `tokens` on the current device, under any rule. Fill it with zeros once, before
 * its first use. Calls that can run at the same time need one each. */
RL_ROUTE_API const char* rl_route_workspace_bytes(const rl_router* router, int32_t hidden_dtype, int64_t tokens,
                                                  size_t* bytes);

/* The bits that rl_route gives on Hopper, from and to host memory. It needs no GPU. */
RL_ROUTE_API const char* rl_route_on_cpu(const rl_router* router, const rl_route_call* call);
RL_ROUTE_API const char* rl_route_extended_on_cpu(const rl_router* router, const rl_options* options,
                                                  const rl_route_call* call, const int32_t* given_ids);

#ifdef __cplusplus
}
#endif

#endif /* ROUTERLAB_ROUTE_H */
