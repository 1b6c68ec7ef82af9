#include "stages/layer/ranks/arrivals.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>

#include "core/support/text.h"
#include "kernels/layout/cpu_layout.h"
#include "stages/layout/judge.h"

namespace routerlab::layer {
namespace {

// All that travels with a row.
std::string contents(const RoutedTokens& tokens, int64_t row) {
  std::string bytes;
  const auto add = [&](std::span<const std::byte> more) {
    bytes.append(reinterpret_cast<const char*>(more.data()), more.size());
  };
  add(tokens.hidden.row_bytes(row));
  add(tokens.ids.row_bytes(row));
  for (int64_t slot = 0; slot < tokens.ids.columns(); ++slot) {
    if (tokens.ids.row<int32_t>(row)[slot] != no_expert)
      add(std::as_bytes(tokens.weights.row<float>(row).subspan(slot, 1)));
  }
  return bytes;
}

bool has_an_expert(const RoutedTokens& tokens, int64_t row) {
  return std::ranges::any_of(tokens.ids.row<int32_t>(row), [](int32_t id) { return id != no_expert; });
}

// Of a row that is like no token which the rank should get. `wanted` is the batch with that rank's local ids.
std::string stranger(const RoutedTokens& batch, const RoutedTokens& wanted, const RoutedTokens& received, int64_t row) {
  const std::span<const int32_t> ids = received.ids.row<int32_t>(row);
  std::vector<int64_t> alike = run_of(0, wanted.ids.rows());
  std::erase_if(alike, [&](int64_t token) {
    return !std::ranges::equal(wanted.hidden.row_bytes(token), received.hidden.row_bytes(row));
  });
  if (alike.empty()) return fmt::format("a row with the ids {} holds the bits of no token", ids);
  for (const int64_t token : alike) {
    if (!std::ranges::equal(ids, wanted.ids.row<int32_t>(token))) continue;
    return fmt::format("token {} arrived with the weights {}, and was sent with {}", token,
                       received.weights.row<float>(row), wanted.weights.row<float>(token));
  }
  const int64_t token = alike.front();
  const std::span<const int32_t> global = batch.ids.row<int32_t>(token);
  const bool are_global =
      std::ranges::equal(ids, global, [](int32_t a, int32_t b) { return a == no_expert || a == b; });
  return fmt::format("token {} arrived with the ids {}, and its local ids are {}{}", token, ids,
                     wanted.ids.row<int32_t>(token), are_global ? ": a global id is used as a local one" : "");
}

// By first twin, how far apart the values of twins lie. It is empty where an expert kernel gave them the same bits.
std::vector<std::vector<float>> spreads_of(const Receipt& receipt, const Matrix& rows) {
  std::vector<std::vector<float>> spreads(rows.rows());
  for (int64_t row = 0; row < rows.rows(); ++row) {
    const int64_t first = receipt.first_twin[row];
    if (std::ranges::equal(rows.row_bytes(row), rows.row_bytes(first))) continue;
    const std::vector<float> one = rows.floats(row);
    const std::vector<float> other = rows.floats(first);
    spreads[first].resize(one.size());
    for (size_t i = 0; i < one.size(); ++i)
      spreads[first][i] = std::fmax(spreads[first][i], 2 * std::fabs(one[i] - other[i]));
  }
  return spreads;
}

// One token's sum in FP64.
struct Sum {
  explicit Sum(int64_t columns) : values(columns), magnitudes(columns), doubts(columns) {}

  void add(double weight, std::span<const float> row, std::span<const float> spread, size_t first) {
    ++terms;
    for (size_t column = 0; column < values.size(); ++column) {
      values[column] += weight * row[first + column];
      magnitudes[column] += std::fabs(weight * row[first + column]);
      // Twice, since the rounding of the result may grow by as much again.
      if (!spread.empty()) doubts[column] += 2 * std::fabs(weight) * spread[first + column];
    }
  }

  int64_t terms = 0;
  std::vector<double> values, magnitudes, doubts;
};

}  // namespace

Receipt judge_arrivals(const RoutedTokens& batch, const ExpertPlacement& placed, int rank,
                       const RoutedTokens& received) {
  RoutedTokens wanted = batch;
  const RankExperts experts(placed, rank);
  for (int32_t& id : elements<int32_t>(wanted.ids)) id = experts.local_id(id);

  struct Twins {
    std::vector<int64_t> tokens;
    size_t arrived = 0;
    int64_t first_row = 0;
  };
  std::unordered_map<std::string, Twins> awaited;
  for (int64_t token = 0; token < wanted.ids.rows(); ++token) {
    if (has_an_expert(wanted, token)) awaited[contents(wanted, token)].tokens.push_back(token);
  }

  Receipt found{.ids = received.ids};
  for (int64_t row = 0; row < received.ids.rows(); ++row) {
    const auto known = awaited.find(contents(received, row));
    if (known == awaited.end()) return {.fault = stranger(batch, wanted, received, row)};
    Twins& twins = known->second;
    if (twins.arrived == twins.tokens.size()) return {.fault = fmt::format("token {} arrived twice", twins.tokens[0])};
    if (twins.arrived == 0) twins.first_row = row;
    found.tokens.push_back(twins.tokens[twins.arrived++]);
    found.first_twin.push_back(twins.first_row);
  }
  std::vector<int64_t> lost;
  for (const auto& [bytes, twins] : awaited)
    std::ranges::copy(std::span(twins.tokens).subspan(twins.arrived), std::back_inserter(lost));
  if (lost.empty()) return found;
  return {.fault = fmt::format("token {} never arrived; {} of {} did not", std::ranges::min(lost), lost.size(),
                               lost.size() + found.tokens.size())};
}

Matrix partial_sums(const RoutedTokens& batch, const Receipt& receipt, const Matrix& slot_rows) {
  const int64_t hidden = batch.hidden.columns();
  const std::span<const int32_t> ids = elements<int32_t>(receipt.ids);
  std::vector<int32_t> places(ids.size());
  for (int32_t pair = 0; pair < std::ssize(ids); ++pair) places[pair] = ids[pair] == no_expert ? -1 : pair;
  Matrix sums(batch.hidden.dtype(), slot_rows.rows(), hidden);
  const Matrix weights = gather_rows(batch.weights, receipt.tokens);
  kernels::cpu_combine({slot_rows.view().data, slot_rows.dtype(), std::ssize(ids), hidden, hidden}, places.data(),
                       weights.view(), sums.view());
  return sums;
}

SumVerdicts judge_sums(const RoutedTokens& batch, const std::vector<TokenShare>& shares, const Contributions& given,
                       const Matrix& out, DType precision) {
  std::vector<std::vector<std::pair<size_t, int64_t>>> sources(out.rows());  // of each token: ranks, with rows there
  std::vector<std::vector<std::vector<float>>> spreads;
  for (size_t rank = 0; rank < shares.size(); ++rank) {
    for (int64_t row = 0; const int64_t token : given.receipts[rank].tokens) sources[token].emplace_back(rank, row++);
    spreads.push_back(spreads_of(given.receipts[rank], given.rows[rank]));
  }
  const auto sum_of = [&](int64_t token) {
    Sum sum(out.columns());
    for (const auto& [rank, row] : sources[token]) {
      const std::vector<float> values = given.rows[rank].floats(row);
      const std::vector<float>& spread = spreads[rank][given.receipts[rank].first_twin[row]];
      if (!given.by_slot) sum.add(1, values, spread, 0);
      for (int64_t slot = 0; given.by_slot && slot < batch.ids.columns(); ++slot) {
        if (given.receipts[rank].ids.row<int32_t>(row)[slot] == no_expert) continue;
        sum.add(batch.weights.row<float>(token)[slot], values, spread, slot * out.columns());
      }
    }
    return sum;
  };

  SumVerdicts verdicts;
  for (const TokenShare& share : shares) {
    std::string& fault = verdicts.faults.emplace_back();
    for (int64_t token = share.first; token < share.first + share.count && fault.empty(); ++token) {
      const Sum sum = sum_of(token);
      const std::vector<float> got = out.floats(token);
      for (size_t column = 0; column < got.size() && fault.empty(); ++column) {
        std::optional<double> tolerance =
            sum_tolerance(sum.values[column], sum.magnitudes[column], sum.terms, precision, batch.hidden.dtype());
        if (!tolerance) continue;
        *tolerance += sum.doubts[column];
        const double error = std::fabs(got[column] - sum.values[column]);
        verdicts.share_of_tolerance =
            std::max(verdicts.share_of_tolerance, std::isfinite(error) ? error / *tolerance : 0);
        if (error <= *tolerance) continue;
        fault = fmt::format(
            "token {} has {} in column {}, and the sum of its {} in FP64 is {:.9g}, with a tolerance of {:.3g}", token,
            got[column], column, counted(sum.terms, "row"), sum.values[column], *tolerance);
      }
    }
  }
  return verdicts;
}

}  // namespace routerlab::layer
