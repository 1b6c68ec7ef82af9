// The gate's side of a tier that covers gate and align together. The router's own judge does the work.
#pragma once

#include "verify/engine/trial.h"

namespace routerlab::align {

// Adds the router's rule, its tables, and `tokens` rows of logits that wrap round those of `router`; then the outputs
// ids and weights. The problem points into `held`.
void add_gate(Trial& router, int64_t tokens, DType logits_dtype, Problem& problem, Tensors& held);

// A declared `precision` stands for those of the scores and the weights.
Details with_each_precision(const Details& declared);

// One launch's ids and weights, as the router's trial takes them from a gate.
RunReply as_gate_reply(const RunReply& reply, const Tensors& launch);

}  // namespace routerlab::align
