// The C interface's arguments, checked and in the kernels' types. Bad ones throw std::invalid_argument.
#pragma once

#include <routerlab/prologue.h>

#include "core/model/router_spec.h"
#include "kernels/align/align_tables.h"
#include "kernels/norm/norm_problem.h"

namespace routerlab::library {

// Of any run of the steps.
struct Arguments {
  kernels::NormProblem norm;  // without a gain there is none
  RouterView router;
  View hidden, logits, ids, weights;  // all are absent for M = 0, but for the shape of ids that are aligned
  TokenInputs tokens;
  kernels::Alignment alignment;  // without a block size there are no tables
  kernels::AlignTables tables;

  bool normalizes() const { return static_cast<bool>(norm.gain); }
  bool multiplies() const { return hidden && router.weight; }
  bool gates() const { return static_cast<bool>(weights); }
  bool aligns() const { return alignment.block_size != 0; }
  bool is_empty() const { return !hidden && !logits && !aligns(); }
};

View checked_view(const char* name, const rl_matrix& matrix, DType dtype, int64_t rows, int64_t columns);
View float_view(const char* name, const rl_matrix& matrix, int64_t rows, int64_t columns);
// With the default rule.
RouterView checked_tensors(const rl_router* router, int32_t hidden_dtype);
void check_batch_size(int64_t tokens);
// For the gate alone, the logits are read and the hidden states are not.
Arguments checked_arguments(const rl_router* router, const rl_options* options, const rl_route_call* call,
                            const int32_t* given_ids, bool is_gate_alone = false);

kernels::Alignment checked_alignment(const rl_align_call* call, const rl_matrix& ids);
void add_tables(Arguments& arguments, const rl_align_call* call, const rl_matrix& ids);

// Reads the given ids, the replicas, and the tokens' rows of the hash table, so all must be on the host.
void check_listed_experts(const Arguments& arguments);

}  // namespace routerlab::library
