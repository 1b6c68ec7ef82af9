// The C interface's arguments, checked and in the kernels' types. Bad ones throw std::invalid_argument.
#pragma once

#include <routerlab/route.h>

#include "core/model/router_spec.h"

namespace routerlab::library {

struct Arguments {
  RouterView router;
  View hidden, logits, ids, weights;
  TokenInputs tokens;
};

RouterView checked_router(const rl_router* router, int32_t hidden_dtype);
void check_batch_size(int64_t tokens);
Arguments checked_arguments(const rl_router* router, const rl_route_call* call);

// Reads the token ids and their rows of the hash table, so both must be on the host.
void check_hashed_experts(const Arguments& arguments);

}  // namespace routerlab::library
