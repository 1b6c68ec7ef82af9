// The tables that turn a routing into work for experts and ranks (docs/parallelism.md).
#pragma once

#include "core/model/expert_placement.h"

namespace routerlab::kernels {

// A pair is one slot of one token, numbered token x k + slot. In expert order, pairs rise within each expert.
// A pair whose id is no expert's has no place in that order.
struct LayoutTables {
  int32_t* histogram = nullptr;        // [E] pairs for each expert
  int32_t* offsets = nullptr;          // [E + 1] where each expert's pairs start
  int32_t* gather = nullptr;           // [M k] the pair at each place; -1 from offsets[E] on
  int32_t* scatter = nullptr;          // [M k] the place of each pair, or -1
  float* gate_scales = nullptr;        // [M k] the weight at each place; 0 from offsets[E] on
  int32_t* tokens_per_rank = nullptr;  // [R] a token counts once
  uint8_t* token_in_rank = nullptr;    // [M, R]
  int32_t* expert_map = nullptr;       // [E] the calling rank's local ids; -1 for the others
};

// The most rows that a dispatch can pack.
constexpr int64_t packed_capacity(int64_t tokens, int64_t top_k, int64_t ranks) {
  return tokens * (top_k < ranks ? top_k : ranks);
}

}  // namespace routerlab::kernels
