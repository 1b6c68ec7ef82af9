// A router with replicas returns physical ids. They are judged and compared as the experts that they stand for.
#pragma once

#include "core/model/outputs.h"

namespace routerlab {

// In place of an id that is no expert's replica.
constexpr int32_t unknown_replica_id = unwritten_id - 3;

// One more than the largest in the table. Slots for fused shared experts hold ids from there up.
int32_t physical_experts(const Matrix& replicas);

// With logical ids, and the written ones in `wide_ids`. Doing it again changes nothing, and nor does an absent table.
Outputs with_logical_ids(const Matrix& replicas, Outputs outputs);
// Back again.
Outputs with_written_ids(Outputs outputs);

}  // namespace routerlab
