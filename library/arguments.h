// The C interface's arguments, checked and in the kernels' types. Bad ones throw std::invalid_argument.
#pragma once

#include <routerlab/align.h>

#include "core/model/router_spec.h"
#include "kernels/align/align_tables.h"

namespace routerlab::library {

struct Arguments {
  RouterView router;
  View hidden, logits, ids, weights;
  TokenInputs tokens;
};

struct AlignArguments {
  kernels::Alignment alignment;
  View ids;
  kernels::AlignTables tables;
};

View checked_view(const char* name, const rl_matrix& matrix, DType dtype, int64_t rows, int64_t columns);
// With the default rule.
RouterView checked_tensors(const rl_router* router, int32_t hidden_dtype);
void check_batch_size(int64_t tokens);
Arguments checked_arguments(const rl_router* router, const rl_options* options, const rl_route_call* call,
                            const int32_t* given_ids);

// Reads the given ids, the replicas, and the tokens' rows of the hash table, so all must be on the host.
void check_listed_experts(const Arguments& arguments);

}  // namespace routerlab::library
