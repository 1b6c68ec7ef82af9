// What the kernels that write aligned tables are given.
#pragma once

#include <bit>

#include "kernels/align/align_tables.h"
#include "kernels/common/launch.cuh"

namespace routerlab::kernels {

struct AlignProblem {
  Alignment alignment;
  int pairs;
  int span_pairs = 0;  // whole tiles
  const int32_t* ids;
  int32_t* span_counts = nullptr;  // [spans, E]
  AlignTables tables;              // one that is left out has no length
  int reciprocal_shift;
  uint32_t reciprocal;  // x / block_size is (x reciprocal) >> reciprocal_shift, for any x below 2^31

  AlignProblem(const Alignment& given, const View& given_ids, const AlignTables& given_tables)
      : alignment(given),
        pairs(static_cast<int>(given_ids.rows * given_ids.columns)),
        ids(given_ids.row<int32_t>(0)),
        tables(given_tables),
        reciprocal_shift(31 + std::bit_width(static_cast<uint32_t>(given.block_size - 1))),
        reciprocal(static_cast<uint32_t>(ceil_div(int64_t{1} << reciprocal_shift, given.block_size))) {
    for (AlignTable* table : {&tables.sorted_token_ids, &tables.expert_ids, &tables.block_pid_map})
      if (table->data == nullptr) table->length = 0;
  }

  __device__ int blocks_for(int count) const {
    const uint32_t rounded_up = count + alignment.block_size - 1;
    return static_cast<int>(uint64_t{rounded_up} * reciprocal >> reciprocal_shift);
  }

  // The entries of an expert's block number `own`, which is number `block` of all.
  __device__ void name_block(int block, int expert, int own) const {
    if (tables.expert_ids.data != nullptr) tables.expert_ids.data[block] = expert;
    if (tables.block_pid_map.data != nullptr) tables.block_pid_map.data[block] = (own << pid_shift) + expert;
  }

  __device__ void write_totals(int blocks) const {
    if (tables.token_offs_pad != nullptr) tables.token_offs_pad[alignment.experts] = blocks;
    if (tables.num_tokens_post_pad != nullptr) *tables.num_tokens_post_pad = blocks * alignment.block_size;
  }

  // Marks as unused all that follows the first `blocks`. This is one of `threads` that call it.
  __device__ void write_tails(int blocks, int thread, int threads) const {
    const auto fill = [&](const AlignTable& table, int from, int32_t value) {
#pragma unroll 1
      for (int place = from + thread; place < static_cast<int>(table.length); place += threads)
        table.data[place] = value;
    };
    fill(tables.sorted_token_ids, blocks * alignment.block_size, pairs);
    fill(tables.expert_ids, blocks, -1);
    fill(tables.block_pid_map, blocks, -1);
  }
};

}  // namespace routerlab::kernels
