// The block-aligned tables that expert kernels read (docs/align.md).
#pragma once

#include <algorithm>

#include "core/model/router_spec.h"
#include "core/tensor/view.h"

namespace routerlab::kernels {

constexpr int max_block_size = 1024;
constexpr int pid_shift = 16;  // of the block in an entry of block_pid_map

// A pair is token x k + slot. Its expert is its id, or with a map the entry at its id. A pair whose id or entry is
// outside [0, E) is left out of every table.
struct Alignment {
  int experts = 0;
  int block_size = 0;
  const int32_t* expert_map = nullptr;  // [E]
  bool map_may_change = false;          // the kernels ahead may still write it, so it is not read early

  // The length that the engines give sorted_token_ids.
  constexpr int64_t places(int64_t pairs) const { return pairs + std::min<int64_t>(pairs, experts) * (block_size - 1); }
  constexpr int64_t most_blocks(int64_t pairs) const { return places(pairs) / block_size; }
};

// It is written to its end, however long. One without data is left out.
struct AlignTable {
  int32_t* data = nullptr;
  int64_t length = 0;
};

struct AlignTables {
  AlignTable sorted_token_ids;             // each expert's pairs, rising, padded to whole blocks with M k; then M k
  AlignTable expert_ids;                   // each block's expert; then -1
  AlignTable block_pid_map;                // (the block's number within its expert << 16) + its expert; then -1
  int32_t* token_offs_pad = nullptr;       // [E + 1] the blocks before each expert
  int32_t* num_tokens_post_pad = nullptr;  // [1] the places in the blocks that are used
};

// Whether the sizes are within the limits, `ids` is dense int32, and every table has room for any routing.
inline bool can_align(const Alignment& alignment, const View& ids, const AlignTables& tables) {
  const bool is_within_limits = alignment.experts >= 1 && alignment.experts <= max_experts &&
                                alignment.block_size >= 1 && alignment.block_size <= max_block_size && ids.rows >= 0 &&
                                ids.rows <= max_batch_size && ids.columns >= 1 && ids.columns <= max_top_k;
  if (!is_within_limits || ids.dtype != DType::int32 || (ids.rows > 1 && ids.stride != ids.columns)) return false;
  const int64_t pairs = ids.rows * ids.columns;
  const int64_t blocks = alignment.most_blocks(pairs);
  const auto holds = [](const AlignTable& table, int64_t length) {
    return table.data == nullptr || (table.length >= length && table.length <= INT32_MAX / 2);
  };
  const bool has_room_for_block = pairs <= int64_t{alignment.block_size} << (31 - pid_shift);
  return holds(tables.sorted_token_ids, blocks * alignment.block_size) && holds(tables.expert_ids, blocks) &&
         holds(tables.block_pid_map, blocks) && (tables.block_pid_map.data == nullptr || has_room_for_block);
}

}  // namespace routerlab::kernels
