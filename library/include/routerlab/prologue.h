/* From the residual to the experts' tables in one call: norm, logits, gate and align, or any run of those steps. Each
 * result has the bits that its step gives alone. Link routerlab::route. Every function returns NULL when all is well,
 * or else a message that stays valid until the thread's next call.
 */
#ifndef ROUTERLAB_PROLOGUE_H
#define ROUTERLAB_PROLOGUE_H

#include <routerlab/align.h>

#ifdef __cplusplus
extern "C" {
#endif

/* In place, with x for route.hidden and s = x + residual:
 *   residual = s;  x = s / sqrt(mean(s^2) + epsilon) * (gain_offset + gain) * scale */
typedef struct rl_norm {
  rl_matrix gain;     /* [1, H], of any floating type */
  rl_matrix residual; /* [M, H] in the type of x, or absent */
  double epsilon;     /* from 0 to 1 */
  double gain_offset; /* 0, or 1 for a gain of 1 + g */
  double scale;       /* usually 1 */
} rl_norm;

/* Start from zeros. The call starts from the first of route.hidden, route.logits and route.ids that has columns, and
 * its rows are M. It ends with the last result that is asked for:
 *
 *   step     runs if                                  reads           writes
 *   norm     `norm` is given                          hidden          hidden, the residual
 *   logits   `router` and hidden are                  hidden          logits, if they are given
 *   gate     `router`, ids and weights are            logits          ids, weights
 *   align    `align` is                               ids             its tables
 */
typedef struct rl_prologue_call {
  const rl_norm* norm;
  const rl_router* router;    /* the gate alone does not read its hidden, weight and bias */
  const rl_options* options;  /* or NULL */
  const rl_align_call* align; /* its ids, stream, workspace and pdl are not read: those of `route` are */
  rl_route_call route;
  const int32_t* given_ids; /* as in rl_route_extended, and so are the next two */
  rl_allocate allocate;
  void* context;
} rl_prologue_call;

/* Queues the steps on the current device. With a workspace given, it neither allocates nor synchronises. */
RL_ROUTE_API const char* rl_prologue(const rl_prologue_call* call);

/* The workspace for this call, and for the same with fewer rows. It reads shapes and types, and no buffer of tokens.
 * Fill it with zeros once. It then serves rl_route and rl_align too, if it is large enough for them. */
RL_ROUTE_API const char* rl_prologue_workspace_bytes(const rl_prologue_call* call, size_t* bytes);

/* The bits that rl_prologue gives on Hopper, from and to host memory. It needs no GPU. */
RL_ROUTE_API const char* rl_prologue_on_cpu(const rl_prologue_call* call);

#ifdef __cplusplus
}
#endif

#endif /* ROUTERLAB_PROLOGUE_H */
