#include "stages/norm/mistakes.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <set>

#include "core/support/names.h"
#include "stages/norm/info.h"

namespace routerlab::norm {
namespace {

using enum FaultKind;

// A few rows of the outputs, each beside its own token. The wrong ones come first.
struct Evidence {
  Norm given;
  Matrix results, sums;
  int64_t wrong_rows = 0;
  bool is_widespread = false;  // a fault in a few rows may be a race, which the engine goes on to look for
};

Evidence evidence_of(const Norm& norm, std::span<const uint8_t> answers, const Returned& returned,
                     const Judgement& judgement) {
  constexpr int64_t others = 8;
  std::vector<int64_t> rows = judgement.telling_rows();
  const int64_t wrong_rows = std::ssize(rows);
  int64_t judged = 0;
  for (int64_t row = 0; row < returned.rows; ++row) {
    if (answers[row % norm.x.rows()] != 0 && judged++ < others) rows.push_back(row);
  }
  std::vector<int64_t> tokens = rows;
  for (int64_t& token : tokens) token %= norm.x.rows();
  return {norm.sample(tokens), gather_rows(returned.tensors["x"], rows),
          gather_rows(returned.tensors["residual"], rows), wrong_rows,
          10 * std::ssize(judgement.faulty_rows) > 9 * judged};
}

struct Mistake {
  FaultKind kind = unknown;
  std::string sentence;
  std::function<void(Norm&)> in_norm;
  std::function<void(Row&, int64_t token)> in_row;
};

// Within `slack` times the bounds.
bool gives_results(const Mistake& mistake, const Evidence& evidence, double slack = 1) {
  Norm norm = evidence.given;
  if (mistake.in_norm) mistake.in_norm(norm);
  const Reference reference(norm);
  for (int64_t token = 0; token < norm.x.rows(); ++token) {
    Row row = reference.row(token);
    if (mistake.in_row) mistake.in_row(row, token);
    int64_t column = 0;
    for (const float value : evidence.results.floats(token)) {
      const auto [exact, tolerance] = reference.result(row, column++);
      const bool overflows = !std::isfinite(round_to(norm.x.dtype(), static_cast<float>(exact)));
      if (overflows ? std::isfinite(value) : !Bounded{exact, slack * tolerance}.holds(value)) return false;
    }
  }
  return true;
}

// With the squares of the first `summed` columns, over `divisor`.
auto with_mean(int64_t summed, int64_t divisor, double epsilon) {
  return [=](Row& row, int64_t /*token*/) {
    const double squares = std::inner_product(row.sums.begin(), row.sums.begin() + summed, row.sums.begin(), 0.0);
    row.inverse = 1 / std::sqrt(squares / static_cast<double>(divisor) + epsilon);
  };
}

void add_mistakes_of_width(std::vector<Mistake>& mistakes, int64_t hidden, double epsilon) {
  std::set<int64_t> widths;
  for (int64_t tile = 2; tile < 2 * hidden; tile *= 2)
    widths.insert({hidden / tile * tile, (hidden + tile - 1) / tile * tile});
  for (const int64_t width : widths) {
    if (width > hidden) {
      mistakes.push_back({shapes,
                          fmt::format("It takes the mean over a padded width of {}, and H is {}.", width, hidden),
                          nullptr, with_mean(hidden, width, epsilon)});
    } else if (width > 0 && width < hidden) {
      mistakes.push_back({shapes, fmt::format("Its sum of squares leaves out the columns from {} on.", width), nullptr,
                          with_mean(width, hidden, epsilon)});
    }
  }
  mistakes.push_back(
      {shapes, "It takes the sum of the squares, and not their mean.", nullptr, with_mean(hidden, 1, epsilon)});
}

std::vector<Mistake> known_mistakes(const Norm& given) {
  const int64_t hidden = given.x.columns();
  const auto count = static_cast<double>(hidden);
  const double epsilon = given.epsilon;
  const double roundoff = unit_roundoff(given.x.dtype());
  std::vector<Mistake> mistakes = {
      {extremes, "It leaves out epsilon.", nullptr, with_mean(hidden, hidden, 0)},
      {extremes, "It adds epsilon outside the square root.", nullptr,
       [=](Row& row, int64_t /*token*/) { row.inverse = 1 / (std::sqrt(row.squares / count) + epsilon); }},
      {extremes, "It adds epsilon to the sum of the squares, and not to their mean.", nullptr,
       with_mean(hidden, hidden, epsilon / count)},
      {outputs,
       given.gain_offset != 0 ? "It multiplies by g, and this norm's gain is 1 + g."
                              : "It multiplies by 1 + g, and this norm's gain is g.",
       [](Norm& norm) { norm.gain_offset = 1 - norm.gain_offset; }},
      {outputs, "It leaves out the scale.", [](Norm& norm) { norm.scale = 1; }},
      {outputs, "It leaves out the gain.",
       [=](Norm& norm) {
         norm.gain = Matrix(norm.gain.dtype(), 1, hidden);
         norm.gain_offset = 1;
       }},
      {outputs, "It normalises x alone, before the residual is added.", [](Norm& norm) { norm.residual = {}; }},
      {outputs, "It subtracts the mean, as LayerNorm does and RMSNorm does not.", nullptr,
       [=](Row& row, int64_t token) {
         const double mean = std::accumulate(row.sums.begin(), row.sums.end(), 0.0) / count;
         const double error_of_mean = (roundoff / 4 + 0x1p-16) * std::sqrt(row.squares / count);
         for (int64_t column = 0; column < hidden; ++column) {
           row.sums[column] -= mean;
           row.sum_errors[column] += error_of_mean + roundoff * std::fabs(row.sums[column]);
         }
         with_mean(hidden, hidden, epsilon)(row, token);
       }}};
  for (const double other : {1e-5, 1e-6}) {
    mistakes.push_back({extremes, fmt::format("It uses an epsilon of {:g}, and this norm's is {:g}.", other, epsilon),
                        nullptr, with_mean(hidden, hidden, other)});
  }
  add_mistakes_of_width(mistakes, hidden, epsilon);
  return mistakes;
}

// The first of the columns, up to the last, that every wrong row still has as it was given.
int64_t unwritten_from(const Matrix& returned, const Matrix& given, int64_t rows) {
  int64_t first = 0;
  for (int64_t row = 0; row < rows; ++row) {
    const std::vector<float> now = returned.floats(row), before = given.floats(row);
    raise_to<int64_t>(first, now.rend() - std::mismatch(now.rbegin(), now.rend(), before.rbegin()).first);
  }
  return first;
}

std::optional<Diagnosis> unwritten(const Evidence& evidence, const Matrix& returned, const Matrix& given,
                                   const char* name) {
  const int64_t first = unwritten_from(returned, given, evidence.wrong_rows);
  if (first == given.columns()) return std::nullopt;
  if (!evidence.is_widespread) return first == 0 ? std::optional(Diagnosis{shapes}) : std::nullopt;
  if (first == 0)
    return Diagnosis{outputs, fmt::format("It leaves {} as it was: write it in place, or return it.", name)};
  if (evidence.wrong_rows == 1 && first + 4 > given.columns()) return std::nullopt;  // as chance could have it
  return Diagnosis{shapes, fmt::format("It does not write {} from column {} on.", name, first)};
}

// What each row is of the right one, as the median over its columns.
std::vector<double> row_factors(const Evidence& evidence) {
  const Reference reference(evidence.given);
  std::vector<double> factors;
  for (int64_t token = 0; token < evidence.results.rows(); ++token) {
    const Row row = reference.row(token);
    std::vector<double> ratios;
    int64_t column = 0;
    for (const float value : evidence.results.floats(token)) {
      const auto [exact, tolerance] = reference.result(row, column++);
      if (std::isfinite(value) && std::fabs(exact) > 8 * tolerance) ratios.push_back(value / exact);
    }
    std::ranges::sort(ratios);
    factors.push_back(ratios.empty() ? 1 : ratios[ratios.size() / 2]);
  }
  return factors;
}

// No order of a coarse sum can be guessed, but any leaves each row right apart from one factor.
std::optional<Diagnosis> wrong_root(const Evidence& evidence) {
  const std::vector<double> factors = row_factors(evidence);
  const Mistake scaled{.in_row = [&](Row& row, int64_t token) { row.inverse *= std::fabs(factors[token]); }};
  if (!gives_results(scaled, evidence, 3)) return std::nullopt;
  const auto [least, most] = std::ranges::minmax(factors);
  const auto zeros = std::ranges::find(factors, 0.0);
  if (zeros != factors.end() && Reference(evidence.given).row(zeros - factors.begin()).squares > 65504)
    return Diagnosis{extremes, "It gives zeros where the sum of the squares overflows fp16: square and add in fp32."};
  const double off = std::max(1 - least, most - 1);
  if (off < unit_roundoff(evidence.given.x.dtype()) / 8) return std::nullopt;
  if (off > 0x1p-4 && !evidence.is_widespread) return std::nullopt;
  return Diagnosis{
      precision, fmt::format("Each row is off by one factor, from {:.5g} to {:.5g}, so the root mean square is wrong. "
                             "Squares, sums or a root in 16 bits do that: keep them in fp32.",
                             least, most)};
}

}  // namespace

Diagnosis find_mistake(const Norm& norm, std::span<const uint8_t> answers, const Returned& returned,
                       const Judgement& judgement) {
  if (judgement.faulty_rows.empty()) return {};
  const Evidence evidence = evidence_of(norm, answers, returned, judgement);
  if (!evidence.results || (norm.residual && !evidence.sums))
    return {outputs, "A norm gives x, and the residual too if it is given one."};
  if (!judgement.faults.contains(checks::norm))
    return unwritten(evidence, evidence.sums, evidence.given.residual, "the residual").value_or(Diagnosis{outputs});

  for (const Mistake& mistake : known_mistakes(norm)) {
    if (gives_results(mistake, evidence)) return {mistake.kind, mistake.sentence};
  }
  if (const auto found = unwritten(evidence, evidence.results, evidence.given.x, "x")) return *found;
  if (const auto found = wrong_root(evidence)) return *found;
  return {gives_results({}, evidence, 4) ? precision : unknown};
}

}  // namespace routerlab::norm
