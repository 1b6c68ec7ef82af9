// Judging one launch's tables as their readers would. Each function gives its first fault in words, or nothing.
#pragma once

#include "stages/align/tables.h"

namespace routerlab::align {

// Whether following sorted_token_ids and expert_ids would lose, double or misdirect a pair, or leave a table.
std::string pair_fault(const Routing& routing, const Tensors& tables);

// That; then the order of the blocks and the place of the padding; then the two tables of matmul_ogs.
std::string table_fault(const Routing& routing, const Tensors& tables);

// What expert_ids holds past the blocks that are used. The tables must be right.
struct Filler {
  int64_t block = 0;
  int32_t expert = no_expert;  // also where the blocks were left alone
};
// In a tier's own memory, what an earlier call left behind is no filler.
Filler filler_of(const Shape& shape, const Tensors& tables, bool is_own_memory);

// The pairs of this rank's experts, in the order of right tables, and whether each expert's rise.
struct Order {
  std::vector<int32_t> pairs;
  bool is_stable = true;
};
Order order_of(const Shape& shape, const Tensors& tables);

}  // namespace routerlab::align
