#include "stages/layout/round_trip.h"

#include <algorithm>
#include <utility>

#include "core/support/error.h"
#include "stages/layout/judge.h"
#include "stages/layout/reference.h"

namespace routerlab {
namespace {

using enum LayoutBuffer;

constexpr std::byte nan_byte{0xFF};

struct Rank {
  LayoutShape shape;
  TokenShare share;
  LayoutMatrices held;  // its tables are the reference's, which the tier's equal but for the order within an expert
  bool exchanges = false;
};

struct Arrival {
  Rank* sender;
  int32_t token;  // the sender's
  std::span<const std::byte> row;
};

bool send(LayoutTrial& trial, const RoutedTokens& batch, Rank& rank) {
  const auto own = [&](const Matrix& all) { return wrapped_rows(all, rank.share.first, rank.share.count); };
  rank.held = reference_layout(rank.shape, own(batch.ids), own(batch.weights));
  if (!trial.check_tables(rank.shape, rank.held)) return false;
  if (!rank.exchanges) return true;

  rank.held[hidden] = own(batch.hidden);
  LayoutMatrices sent = trial.run(LayoutStep::dispatch, rank.shape, rank.held);
  if (!trial.record(LayoutCheck::tokens, packing_fault(rank.shape, rank.held, sent))) return false;
  if (rank.shape.rows.padded > rank.shape.rows.hidden)
    trial.record(LayoutCheck::padding, padding_fault(rank.shape, rank.held, sent));
  for (const LayoutBuffer buffer : outputs_of(LayoutStep::dispatch)) rank.held[buffer] = std::move(sent[buffer]);
  // The padding, and the rows that no expert writes, stay NaN, so a combine that reads them spoils its result.
  rank.held[expert_rows] = rank.shape.zeros(expert_rows);
  std::ranges::fill(rank.held[expert_rows].bytes(), nan_byte);
  return true;
}

std::vector<std::vector<Arrival>> arrivals_by_rank(std::vector<Rank>& ranks) {
  std::vector<std::vector<Arrival>> arrivals(ranks.size());
  for (Rank& sender : ranks) {
    int64_t row = 0;
    for (size_t to = 0; to < ranks.size(); ++to) {
      for (int32_t left = elements<int32_t>(sender.held[tokens_per_rank])[to]; left > 0; --left, ++row) {
        arrivals[to].push_back(
            {&sender, elements<int32_t>(sender.held[packed_tokens])[row], sender.held[packed].row_bytes(row)});
      }
    }
  }
  return arrivals;
}

// The receiver sees local ids, with -1 for every other rank's expert, and sorts its rows with a layout of its own.
bool serve(LayoutTrial& trial, const Rank& receiver, const std::vector<Arrival>& arrivals) {
  const std::span<const int32_t> local_ids = elements<int32_t>(receiver.held[expert_map]);
  std::vector<int32_t> global_ids;
  for (int32_t expert = 0; expert < std::ssize(local_ids); ++expert) {
    if (local_ids[expert] != no_expert) global_ids.push_back(expert);
  }
  if (global_ids.empty()) return true;

  const int top_k = receiver.shape.top_k;
  const LayoutShape local{{static_cast<int>(global_ids.size())}, 0, std::ssize(arrivals), top_k};
  Matrix chosen = local.zeros(ids);
  Matrix scales = local.zeros(weights);
  for (int64_t row = 0; row < local.tokens; ++row) {
    const LayoutMatrices& from = arrivals[row].sender->held;
    std::ranges::transform(from[ids].row<int32_t>(arrivals[row].token), chosen.row<int32_t>(row).begin(),
                           [&](int32_t id) { return id == no_expert ? id : local_ids[id]; });
    std::ranges::copy(from[weights].row<float>(arrivals[row].token), scales.row<float>(row).begin());
  }
  const LayoutMatrices tables = reference_layout(local, std::move(chosen), std::move(scales));
  if (!trial.check_tables(local, tables)) return false;

  const RowFormat& rows = receiver.shape.rows;
  const std::span<const int32_t> starts = elements<int32_t>(tables[offsets]);
  for (size_t expert = 0; expert < global_ids.size(); ++expert) {
    const int64_t turn = (global_ids[expert] + 1) % rows.hidden * size_of(rows.dtype);
    for (int32_t place = starts[expert]; place < starts[expert + 1]; ++place) {
      const int32_t pair = elements<int32_t>(tables[gather])[place];
      const Arrival& arrival = arrivals[pair / top_k];
      LayoutMatrices& home = arrival.sender->held;
      const int32_t home_place = elements<int32_t>(home[scatter])[arrival.token * top_k + pair % top_k];
      const std::byte* row = arrival.row.data();
      std::rotate_copy(row, row + turn, row + rows.hidden * size_of(rows.dtype),
                       home[expert_rows].view().row(home_place));
    }
  }
  return true;
}

// The sums for one token, and the sums of their terms' magnitudes.
void sum_in_fp64(const RoutedTokens& batch, int64_t token, std::vector<double>& sums, std::vector<double>& magnitudes) {
  const std::vector<float> row = batch.hidden.floats(token);
  sums.assign(row.size(), 0);
  magnitudes.assign(row.size(), 0);
  for (int64_t slot = 0; slot < batch.ids.columns(); ++slot) {
    const int32_t expert = batch.ids.row<int32_t>(token)[slot];
    if (expert == no_expert) continue;
    const double weight = batch.weights.row<float>(token)[slot];
    for (size_t column = 0; column < row.size(); ++column) {
      const double term = weight * row[(column + expert + 1) % row.size()];
      sums[column] += term;
      magnitudes[column] += std::fabs(term);
    }
  }
}

}  // namespace

std::optional<Matrix> round_trip(LayoutTrial& trial, const RoutedTokens& batch, const ExpertPlacement& placed,
                                 int senders, const RowFormat& rows) {
  const std::string where = trial.where();
  std::vector<Rank> ranks;
  bool idle_rank_tried = false;  // one shows that dispatch and combine take M = 0
  for (const TokenShare& share : deal_tokens(batch.ids.rows(), placed.ranks, senders)) {
    const LayoutShape shape{placed, static_cast<int>(ranks.size()), share.count, static_cast<int>(batch.ids.columns()),
                            rows};
    ranks.push_back({shape, share, {}, share.count > 0 || !std::exchange(idle_rank_tried, true)});
  }
  const auto enter = [&](const Rank& rank, const char* doing) {
    trial.enter(fmt::format("{}; rank {} {}", where, rank.shape.rank, doing));
  };

  for (Rank& rank : ranks) {
    enter(rank, "sending");
    if (!send(trial, batch, rank)) return std::nullopt;
  }
  const std::vector<std::vector<Arrival>> arrivals = arrivals_by_rank(ranks);
  for (const Rank& rank : ranks) {
    enter(rank, "sorting what it received, by local ids");
    if (!serve(trial, rank, arrivals[rank.shape.rank])) return std::nullopt;
  }
  Matrix all(rows.dtype, batch.ids.rows(), rows.hidden);
  for (const Rank& rank : ranks) {
    if (!rank.exchanges) continue;
    enter(rank, "combining");
    const LayoutMatrices result = trial.run(LayoutStep::combine, rank.shape, rank.held);
    std::ranges::copy(result[combined].bytes(), all.view().row(rank.share.first));
  }
  trial.enter(where);
  return all;
}

void judge_round_trip(LayoutTrial& trial, const RoutedTokens& batch, const RowFormat& rows, const Matrix& result) {
  // k products and k - 1 sums in fp32, in any order, and then one rounding.
  const double summing = static_cast<double>(batch.ids.columns() + 1) * unit_roundoff(DType::fp32);
  const double underflow = static_cast<double>(batch.ids.columns()) * ulp_at(DType::fp32, 0);
  std::string wrong;
  std::string leaked;
  std::vector<double> sums;
  std::vector<double> magnitudes;
  for (int64_t token = 0; token < result.rows() && wrong.empty(); ++token) {
    sum_in_fp64(batch, token, sums, magnitudes);
    const std::vector<float> got = result.floats(token);
    for (size_t column = 0; column < got.size() && wrong.empty(); ++column) {
      if (!std::isfinite(round_to(rows.dtype, static_cast<float>(magnitudes[column] * (1 + summing))))) continue;
      const double slack = summing * magnitudes[column] + underflow;
      const double tolerance = slack + ulp_at(rows.dtype, std::fabs(sums[column]) + slack) / 2;
      const double error = std::fabs(got[column] - sums[column]);
      if (std::isfinite(error)) trial.record_error(error / tolerance);
      if (error <= tolerance) continue;
      wrong = fmt::format("combined[{}, {}] is {}, and FP64 gives {:.9g}, with a tolerance of {:.3g}", token, column,
                          got[column], sums[column], tolerance);
      if (std::isnan(error)) {
        leaked = fmt::format("combined[{}, {}] is NaN: it took in padding or an unused row, or was never written",
                             token, column);
      }
    }
  }
  trial.record(LayoutCheck::round_trip, wrong);
  if (rows.padded > rows.hidden) trial.record(LayoutCheck::padding, leaked);
}

std::string changed_bits(const Matrix& result, const Matrix& on_one_rank) {
  if (result == on_one_rank) return {};
  const int64_t byte = std::ranges::mismatch(result.bytes(), on_one_rank.bytes()).in1 - result.bytes().begin();
  const int64_t token = byte / result.view().row_bytes();
  const int64_t column = byte % result.view().row_bytes() / size_of(result.dtype());
  return fmt::format("combined[{}, {}] is {}, and {} on one rank: add the slots in their own order, not rank by rank",
                     token, column, result.floats(token)[column], on_one_rank.floats(token)[column]);
}

}  // namespace routerlab
