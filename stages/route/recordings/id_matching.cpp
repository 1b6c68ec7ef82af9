#include "stages/route/recordings/id_matching.h"

#include <algorithm>

#include "core/tensor/tensors.h"

namespace routerlab {
namespace {

constexpr int64_t window_tokens = 16;
constexpr int64_t fewest_window_tokens = 6;
constexpr int64_t most_vain_searches = 4096;  // in a row. The sides are then unrelated
constexpr double small_mismatch = 0.15;

bool is_routed(const Matrix& ids, int64_t row) { return row >= 0 && row < ids.rows() && ids.row<int32_t>(row)[0] >= 0; }

std::optional<double> row_mismatch(const Matrix& first, int64_t row, const Matrix& second, int64_t other) {
  if (!is_routed(first, row) || !is_routed(second, other)) return std::nullopt;
  const auto is_lacking = [theirs = second.row<int32_t>(other)](int32_t id) {
    return std::ranges::count(theirs, id) == 0;
  };
  return static_cast<double>(std::ranges::count_if(first.row<int32_t>(row), is_lacking)) /
         static_cast<double>(first.columns());
}

struct Mean {
  double sum = 0;
  int64_t count = 0;

  void add(std::optional<double> value) {
    sum += value.value_or(0);
    count += value ? 1 : 0;
  }
  std::optional<double> of_at_least(int64_t fewest) const {
    return count < fewest ? std::nullopt : std::optional(sum / static_cast<double>(count));
  }
};

std::optional<double> window_mismatch(const Matrix& first, const Matrix& second, int64_t from, int64_t shift) {
  Mean mean;
  for (int64_t row = from; row < from + window_tokens; ++row) mean.add(row_mismatch(first, row, second, row + shift));
  return mean.of_at_least(fewest_window_tokens);
}

// Of those that suit this token better than `shift` does, the one that best explains the tokens that follow.
std::optional<int64_t> better_shift(const Matrix& first, const Matrix& second, int64_t token, int64_t shift,
                                    const std::vector<int64_t>& others) {
  const double here = row_mismatch(first, token, second, token + shift).value_or(0);
  const double ahead = here == 0 ? 0 : window_mismatch(first, second, token, shift).value_or(0);
  std::optional<int64_t> best;
  double least = 1;
  for (size_t i = 0; ahead > small_mismatch && i < others.size(); ++i) {
    if (row_mismatch(first, token, second, token + others[i]).value_or(1) >= here) continue;
    const double after = window_mismatch(first, second, token, others[i]).value_or(1);
    if (after >= least || !explains(after, ahead)) continue;
    least = after;
    best = others[i];
  }
  return best;
}

// Each id of `second` becomes the one of `first` that appears in most nearly the same rows.
Renumbering likeliest_numbers(const Matrix& first, const Matrix& second, int64_t stride) {
  std::map<int32_t, double> uses;
  std::map<int32_t, std::map<int32_t, double>> together;
  for (int64_t row = 0; row < first.rows(); row += stride) {
    if (!is_routed(first, row) || !is_routed(second, row)) continue;
    for (const int32_t ours : first.row<int32_t>(row)) {
      ++uses[ours];
      for (const int32_t theirs : second.row<int32_t>(row)) ++together[theirs][ours];
    }
  }
  Renumbering numbers;
  for (const auto& [theirs, partners] : together) {
    // The square of a cosine, but for a factor. In a tie an id keeps its number.
    const auto likeness = [&, id = theirs](const auto& partner) {
      return std::pair(partner.second * partner.second / uses[partner.first], partner.first == id);
    };
    numbers[theirs] = std::ranges::max_element(partners, {}, likeness)->first;
  }
  return numbers;
}

}  // namespace

bool explains(double after, double before) { return after <= small_mismatch && 3 * after < before; }

Alignment align_tokens(const Matrix& first, const Matrix& second, int64_t first_tokens, int64_t second_tokens) {
  Alignment stretches = {{0, 0, 0}};
  std::vector<int64_t> others;
  for (int64_t token = 0, vain = 0; token < first.rows() && vain < most_vain_searches; ++token) {
    const int64_t shift = stretches.back().shift;
    others.clear();
    for (int64_t step = 1; step <= largest_shift; ++step) others.insert(others.end(), {shift + step, shift - step});
    if (stretches.size() == 1) others.push_back(second_tokens - first_tokens);
    const std::optional<int64_t> better = better_shift(first, second, token, shift, others);
    vain = better || row_mismatch(first, token, second, token + shift).value_or(0) == 0 ? 0 : vain + 1;
    if (!better) continue;
    // No token of the second side is used twice.
    Stretch& last = stretches.back();
    last.count = token - last.first - std::max<int64_t>(0, shift - *better);
    const int64_t start = stretches.size() == 1 && last.count < fewest_window_tokens ? 0 : token;
    if (start == 0) last.count = 0;  // they matched by chance
    stretches.push_back({start, 0, *better});
  }
  stretches.back().count = first_tokens - stretches.back().first;
  for (Stretch& stretch : stretches) {
    const int64_t end = std::min(stretch.first + stretch.count, second_tokens - stretch.shift);
    stretch.first = std::max(stretch.first, -stretch.shift);
    stretch.count = end - stretch.first;
  }
  std::erase_if(stretches, [](const Stretch& stretch) { return stretch.count <= 0; });
  return stretches;
}

std::pair<Matrix, Matrix> aligned_rows(const Matrix& first, const Matrix& second, const Alignment& alignment,
                                       int64_t most) {
  std::vector<int64_t> ours, theirs;
  for (const Stretch& stretch : alignment) {
    const int64_t end = std::min({stretch.first + stretch.count, first.rows(), second.rows() - stretch.shift});
    for (int64_t token = stretch.first; token < end && std::ssize(ours) < most; ++token) {
      ours.push_back(token);
      theirs.push_back(token + stretch.shift);
    }
  }
  return {gather_rows(first, ours), gather_rows(second, theirs)};
}

std::optional<double> mismatch(const Matrix& first, const Matrix& second, int64_t turn) {
  Mean mean;
  for (int64_t row = 0; row < first.rows(); ++row)
    mean.add(row_mismatch(first, row, second, (row + turn) % first.rows()));
  return mean.of_at_least(1);
}

std::optional<Renumbering> find_renumbering(const Matrix& first, const Matrix& second) {
  const Renumbering trial = likeliest_numbers(first, second, 2);
  Matrix changed = second;
  renumber(changed, trial);
  Mean before, after;
  for (int64_t row = 1; row < first.rows(); row += 2) {
    if (!std::ranges::all_of(second.row<int32_t>(row), [&](int32_t id) { return trial.contains(id); })) continue;
    before.add(row_mismatch(first, row, second, row));
    after.add(row_mismatch(first, row, changed, row));
  }
  const double unexplained = before.of_at_least(fewest_window_tokens).value_or(0);
  if (unexplained < small_mismatch / 3 || !explains(*after.of_at_least(1), unexplained)) return std::nullopt;
  return likeliest_numbers(first, second, 1);
}

void renumber(Matrix& ids, const Renumbering& numbers) {
  for (int64_t row = 0; row < ids.rows(); ++row) {
    for (int32_t& id : ids.row<int32_t>(row)) {
      if (const auto found = numbers.find(id); found != numbers.end()) id = found->second;
    }
  }
}

}  // namespace routerlab
