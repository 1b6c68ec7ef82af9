#include "stages/layout/load.h"

#include <algorithm>
#include <numeric>

namespace routerlab {
namespace {

// The largest over the mean, or 0 without any load.
double imbalance_of(const std::vector<int64_t>& loads) {
  const int64_t total = std::accumulate(loads.begin(), loads.end(), int64_t{0});
  return total == 0 ? 0 : static_cast<double>(std::ranges::max(loads) * std::ssize(loads)) / static_cast<double>(total);
}

std::vector<int> rank_of_each_expert(const ExpertPlacement& placed) {
  std::vector<int> rank_of(placed.experts);
  for (int rank = 0; rank < placed.ranks; ++rank) {
    const RankExperts experts(placed, rank);
    for (int local = 0; local < placed.count_on(rank); ++local) rank_of[experts.global_id(local)] = rank;
  }
  return rank_of;
}

std::optional<BatchImbalance> imbalance_in_batches(const Matrix& ids, const std::vector<int>& rank_of, int ranks,
                                                   int64_t size) {
  BatchImbalance found{size};
  int64_t batches = 0;
  std::vector<int64_t> pairs;
  for (int64_t first = 0; first + size <= ids.rows(); first += size) {
    pairs.assign(ranks, 0);
    for (const int32_t id : elements<int32_t>(ids).subspan(first * ids.columns(), size * ids.columns())) {
      if (id != no_expert) ++pairs[rank_of[id]];
    }
    const double imbalance = imbalance_of(pairs);
    if (imbalance == 0) continue;
    found.mean += imbalance;
    found.worst = std::max(found.worst, imbalance);
    ++batches;
  }
  if (batches == 0) return std::nullopt;
  found.mean /= static_cast<double>(batches);
  return found;
}

RankLoad load_of_ranks(const Matrix& ids, const ExpertPlacement& placed, const Parallelism& parallelism,
                       const std::vector<int64_t>& batch_sizes) {
  const std::vector<int> rank_of = rank_of_each_expert(placed);
  const std::vector<int64_t> zeros(placed.ranks);
  RankLoad load{placed.ranks, parallelism.senders(placed.ranks), placed.placement, zeros, zeros, zeros, zeros, zeros};
  for (const int rank : rank_of) ++load.experts[rank];
  const int64_t row_bytes = parallelism.padded_hidden * size_of(parallelism.activation_dtype);
  const std::vector<TokenShare> shares = deal_tokens(ids.rows(), placed.ranks, load.senders);
  std::vector<int64_t> last_token(placed.ranks, -1);
  for (int home = 0; home < placed.ranks; ++home) {
    for (int64_t token = shares[home].first; token < shares[home].first + shares[home].count; ++token) {
      for (const int32_t id : ids.row<int32_t>(token)) {
        if (id == no_expert) continue;
        const int rank = rank_of[id];
        const int64_t crossing = rank == home ? 0 : row_bytes;
        ++load.pairs[rank];
        load.combine_bytes[rank] += crossing;
        if (last_token[rank] == token) continue;
        last_token[rank] = token;
        ++load.tokens[rank];
        load.dispatch_bytes[home] += crossing;
      }
    }
  }
  load.imbalance = imbalance_of(load.pairs);
  for (const int64_t size : batch_sizes) {
    if (const auto found = imbalance_in_batches(ids, rank_of, placed.ranks, size)) load.by_batch_size.push_back(*found);
  }
  return load;
}

}  // namespace

Load measure_load(const RoutedTokens& routed, const Parallelism& parallelism, const std::vector<int64_t>& batch_sizes) {
  Load load{routed.ids.rows(), std::vector<int64_t>(routed.experts)};
  for (const int32_t id : elements<int32_t>(routed.ids)) {
    if (id != no_expert) ++load.expert_pairs[id];
  }
  load.expert_imbalance = imbalance_of(load.expert_pairs);
  for (const ExpertPlacement& placed : parallelism.placings(routed.experts))
    load.by_ranks.push_back(load_of_ranks(routed.ids, placed, parallelism, batch_sizes));
  return load;
}

}  // namespace routerlab
