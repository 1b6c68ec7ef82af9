#include "kernels/layout/cpu_layout.h"

#include <algorithm>
#include <numeric>
#include <vector>

namespace routerlab::kernels {
namespace {

// A counting sort, which keeps the order of the pairs.
void sort_by_expert(const ExpertPlacement& placed, const int32_t* ids, const float* weights, int64_t pairs,
                    const LayoutTables& tables) {
  std::fill_n(tables.histogram, placed.experts, 0);
  for (int64_t pair = 0; pair < pairs; ++pair) {
    if (placed.is_expert(ids[pair])) ++tables.histogram[ids[pair]];
  }
  tables.offsets[0] = 0;
  std::partial_sum(tables.histogram, tables.histogram + placed.experts, tables.offsets + 1);

  std::vector<int32_t> next(tables.offsets, tables.offsets + placed.experts);
  for (int32_t pair = 0; pair < pairs; ++pair) {
    const int32_t place = tables.scatter[pair] = placed.is_expert(ids[pair]) ? next[ids[pair]]++ : -1;
    if (place < 0) continue;
    tables.gather[place] = pair;
    tables.gate_scales[place] = weights[pair];
  }
  const int32_t routed = tables.offsets[placed.experts];
  std::fill_n(tables.gather + routed, pairs - routed, -1);
  std::fill_n(tables.gate_scales + routed, pairs - routed, 0.0F);
}

}  // namespace

void cpu_layout(const ExpertPlacement& placed, int rank, const View& ids, const View& weights,
                const LayoutTables& tables) {
  sort_by_expert(placed, ids.row<int32_t>(0), weights.row<float>(0), ids.rows * ids.columns, tables);
  for (int other = 0; other < placed.ranks; ++other) {
    const RankExperts experts(placed, other);
    tables.tokens_per_rank[other] = 0;
    for (int64_t token = 0; token < ids.rows; ++token) {
      const int32_t* chosen = ids.row<int32_t>(token);
      const bool goes = std::any_of(chosen, chosen + ids.columns, [&](int32_t id) { return experts.holds(id); });
      tables.token_in_rank[token * placed.ranks + other] = goes ? 1 : 0;
      tables.tokens_per_rank[other] += goes ? 1 : 0;
    }
  }
  const RankExperts own(placed, rank);
  for (int32_t expert = 0; expert < placed.experts; ++expert) tables.expert_map[expert] = own.local_id(expert);
}

void cpu_dispatch(const View& hidden, int ranks, const LayoutTables& tables, const View& packed,
                  int32_t* packed_tokens) {
  int64_t row = 0;
  for (int rank = 0; rank < ranks; ++rank) {
    for (int32_t token = 0; token < hidden.rows; ++token) {
      if (tables.token_in_rank[int64_t{token} * ranks + rank] == 0) continue;
      memcpy(packed.row(row), hidden.row(token), hidden.row_bytes());
      memset(packed.row(row) + hidden.row_bytes(), 0, packed.row_bytes() - hidden.row_bytes());
      packed_tokens[row++] = token;
    }
  }
  std::fill(packed_tokens + row, packed_tokens + packed.rows, -1);
}

void cpu_combine(const View& expert_rows, const int32_t* scatter, const View& weights, const View& combined) {
  View unpadded = expert_rows;
  unpadded.columns = combined.columns;
  std::vector<float> values(combined.columns);
  std::vector<float> sums(combined.columns);
  for (int64_t token = 0; token < combined.rows; ++token) {
    std::fill(sums.begin(), sums.end(), 0.0F);
    for (int64_t slot = 0; slot < weights.columns; ++slot) {
      const int32_t place = scatter[token * weights.columns + slot];
      if (place < 0) continue;
      read_row(unpadded, place, values.data());
      const float weight = weights.row<float>(token)[slot];
      for (int64_t column = 0; column < combined.columns; ++column) sums[column] += weight * values[column];
    }
    for (int64_t column = 0; column < combined.columns; ++column) write_element(combined, token, column, sums[column]);
  }
}

}  // namespace routerlab::kernels
