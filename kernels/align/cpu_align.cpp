#include "kernels/align/cpu_align.h"

#include <vector>

namespace routerlab::kernels {
namespace {

void fill(const AlignTable& table, int32_t value) {
  if (table.data != nullptr) std::fill_n(table.data, table.length, value);
}

void put(int32_t* table, int place, int32_t value) {
  if (table != nullptr) table[place] = value;
}

}  // namespace

void cpu_align(const Alignment& alignment, const View& ids, const AlignTables& tables) {
  const auto pairs = static_cast<int>(ids.rows * ids.columns);
  const auto is_expert = [&](int32_t id) { return id >= 0 && id < alignment.experts; };
  std::vector<std::vector<int32_t>> pairs_of(alignment.experts);
  for (int pair = 0; pair < pairs; ++pair) {
    int32_t expert = ids.row<int32_t>(0)[pair];
    if (is_expert(expert) && alignment.expert_map != nullptr) expert = alignment.expert_map[expert];
    if (is_expert(expert)) pairs_of[expert].push_back(pair);
  }

  fill(tables.sorted_token_ids, pairs);
  fill(tables.expert_ids, -1);
  fill(tables.block_pid_map, -1);
  int blocks = 0;
  for (int expert = 0; expert < alignment.experts; ++expert) {
    put(tables.token_offs_pad, expert, blocks);
    int place = blocks * alignment.block_size;
    for (const int32_t pair : pairs_of[expert]) put(tables.sorted_token_ids.data, place++, pair);
    for (int own = 0; blocks * alignment.block_size < place; ++own, ++blocks) {
      put(tables.expert_ids.data, blocks, expert);
      put(tables.block_pid_map.data, blocks, (own << pid_shift) + expert);
    }
  }
  put(tables.token_offs_pad, alignment.experts, blocks);
  put(tables.num_tokens_post_pad, 0, blocks * alignment.block_size);
}

}  // namespace routerlab::kernels
