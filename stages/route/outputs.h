// The router's outputs, to and from the named tensors that the engine carries.
#pragma once

#include "core/model/outputs.h"
#include "runtime/protocol/requests.h"

namespace routerlab {

Returned returned_of(Outputs outputs);
// Of what `returned_of` gave.
Outputs outputs_of(const Returned& returned);
Precision precision_of(const Returned& returned);

// From a worker's reply to what `returned_of` would give: logical ids of int32, and one declaration for a pair of
// tiers.
void tidy_route_reply(RunReply& reply, const Problem& problem);

// The type in which a gate was given its logits. Nothing for any other tier.
std::optional<DType> gate_input_dtype(const RunReply& reply);

}  // namespace routerlab
