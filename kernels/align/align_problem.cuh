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
  int32_t* span_counts = nullptr;  // [spans, padded experts]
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

  // As shared memory and the workspace hold them.
  __host__ __device__ int padded_experts() const { return (alignment.experts + 31) / 32 * 32; }

  __device__ int whole_blocks(uint32_t count) const {
    return static_cast<int>(uint64_t{count} * reciprocal >> reciprocal_shift);
  }

  __device__ uint32_t load_id(int pair) const { return pair < pairs ? ids[pair] : no_expert; }

  // E or more for none. `map` is the expert map, or a copy of it.
  __device__ uint32_t expert_of(uint32_t id, const int32_t* map) const {
    return alignment.expert_map != nullptr && is_expert(id) ? map[id] : id;
  }
  __device__ bool is_expert(uint32_t expert) const { return expert < static_cast<uint32_t>(alignment.experts); }

  // Marks every entry from `first_block` on as unused. `threads` call it.
  __device__ void write_unused(int thread, int threads, int first_block = 0) const {
    const int first = first_block * alignment.block_size;
    int32_t* const sorted = tables.sorted_token_ids.data + first;
    const int length = max(static_cast<int>(tables.sorted_token_ids.length) - first, 0);
    const int quads = reinterpret_cast<uintptr_t>(sorted) % 16 == 0 ? length / 4 : 0;
#pragma unroll 1
    for (int quad = thread; quad < quads; quad += threads)
      reinterpret_cast<int4*>(sorted)[quad] = {pairs, pairs, pairs, pairs};
    const auto fill = [&](const AlignTable& table, int from, int32_t value) {
#pragma unroll 1
      for (int place = from + thread; place < static_cast<int>(table.length); place += threads)
        table.data[place] = value;
    };
    fill(tables.sorted_token_ids, first + 4 * quads, pairs);
    fill(tables.expert_ids, first_block, -1);
    fill(tables.block_pid_map, first_block, -1);
  }

  // By a warp: the rest of the last block of an expert with `count` pairs.
  __device__ void write_padding(int first_block, int count) const {
    if (tables.sorted_token_ids.data == nullptr) return;
    const int end = whole_blocks(count + alignment.block_size - 1) * alignment.block_size;
#pragma unroll 1
    for (int place = count + threadIdx.x % 32; place < end; place += 32)
      tables.sorted_token_ids.data[first_block * alignment.block_size + place] = pairs;
  }

  // `ahead` counts the expert's earlier pairs. The first pair of a block names it.
  __device__ void write_pair(int pair, int expert, int first_block, int ahead) const {
    if (tables.sorted_token_ids.data != nullptr)
      tables.sorted_token_ids.data[first_block * alignment.block_size + ahead] = pair;
    const int own = whole_blocks(ahead);
    if (own * alignment.block_size != ahead) return;
    if (tables.expert_ids.data != nullptr) tables.expert_ids.data[first_block + own] = expert;
    if (tables.block_pid_map.data != nullptr)
      tables.block_pid_map.data[first_block + own] = (own << pid_shift) + expert;
  }

  __device__ void write_total(int blocks) const {
    if (tables.num_tokens_post_pad != nullptr) *tables.num_tokens_post_pad = blocks * alignment.block_size;
  }
};

}  // namespace routerlab::kernels
