#include "stages/experts/reference.h"

#include <algorithm>

#include "kernels/common/multiversion.h"

namespace routerlab::experts {
namespace {

// A rounding is uniform within its bound, so their sum has tails no heavier than a normal one's.
constexpr double deviations = 5;

constexpr int64_t lanes = 4, block_rows = 4;
constexpr size_t group_pairs = 24;  // that share one pass over an expert's weights
using Lanes = double __attribute__((vector_size(lanes * sizeof(double)), aligned(sizeof(double))));

double square(double value) { return value * value; }
double rounding_variance(DType type) { return square(unit_roundoff(type)) / 3; }  // of a value of 1
// Below this a kernel may flush to zero, or round to a subnormal.
double underflow(DType type) { return type == DType::fp16 ? 0x1p-24 : 0x1p-126; }

// Zeros lie beyond the last row and column, up to whole blocks.
struct Rows {
  Rows(int64_t count, int64_t columns)
      : stride((columns + lanes - 1) / lanes * lanes), values((count + 1) / 2 * 2 * stride) {}

  int64_t count() const { return std::ssize(values) / stride; }
  double* operator[](int64_t row) { return values.data() + row * stride; }
  const double* operator[](int64_t row) const { return values.data() + row * stride; }

  int64_t stride;
  std::vector<double> values;
};

inline const Lanes& lanes_at(const double* values) { return *reinterpret_cast<const Lanes*>(values); }

// sums[token][first + row], for a block of weights. Each sum has one order, whatever shares the call.
ROUTERLAB_MULTIVERSION void multiply(const Rows& weights, const Rows& tokens, int64_t first, Rows& sums) {
  for (int64_t token = 0; token < tokens.count(); token += 2) {
    Lanes partial[2][block_rows] = {};
    for (int64_t column = 0; column < tokens.stride; column += lanes) {
      for (int64_t row = 0; row < block_rows; ++row) {
        partial[0][row] += lanes_at(weights[row] + column) * lanes_at(tokens[token] + column);
        partial[1][row] += lanes_at(weights[row] + column) * lanes_at(tokens[token + 1] + column);
      }
    }
    for (int64_t i = 0; i < 2 * block_rows; ++i) {
      const Lanes& one = partial[i / block_rows][i % block_rows];
      sums[token + i / block_rows][first + i % block_rows] = one[0] + one[1] + one[2] + one[3];
    }
  }
}

// Returns the sum of the squares.
ROUTERLAB_MULTIVERSION double widen(const std::vector<float>& row, double* values, double* squares) {
  Lanes total = {};
  for (int64_t column = 0; column < std::ssize(row); column += lanes) {
    const Lanes some = {row[column], row[column + 1], row[column + 2], row[column + 3]};
    *reinterpret_cast<Lanes*>(values + column) = some;
    total += *reinterpret_cast<Lanes*>(squares + column) = some * some;
  }
  return total[0] + total[1] + total[2] + total[3];
}

// For each token: exact values, and the variances of a kernel's errors in them.
struct Noisy {
  Rows exact, variance;
};

// Without `variances`, the inputs are exact.
Noisy project(const Projection& matrix, int64_t expert, const Rows& inputs, const Rows* variances, DType precision) {
  const int64_t tokens = inputs.count();
  Noisy result{{tokens, matrix.rows}, {tokens, matrix.rows}};
  Rows weights(block_rows, matrix.columns), squares = weights;
  std::vector<float> row(weights.stride);
  std::vector<double> row_squares(matrix.rows);
  for (int64_t first = 0; first < matrix.rows; first += block_rows) {
    for (int64_t i = first; i < std::min(first + block_rows, matrix.rows); ++i) {
      matrix.read_row(expert, i, row.data());
      row_squares[i] = widen(row, weights[i - first], squares[i - first]);
    }
    multiply(weights, inputs, first, result.exact);
    if (variances != nullptr) multiply(squares, *variances, first, result.variance);
  }
  const double rounding = rounding_variance(precision);
  for (int64_t token = 0; token < tokens; ++token) {
    double input_squares = 0;
    for (int64_t column = 0; column < matrix.columns; ++column) input_squares += square(inputs[token][column]);
    // No running sum exceeds the product of the two norms, and each addition may be cut off at fp32's last place.
    const double summing = static_cast<double>(matrix.columns) * square(unit_roundoff(DType::fp32)) * input_squares;
    for (int64_t i = 0; i < matrix.rows; ++i) {
      double &value = result.exact[token][i], &variance = result.variance[token][i];
      variance += summing * row_squares[i] + rounding * square(value) + square(underflow(precision));
      if (!matrix.bias) continue;
      const float bias = matrix.bias.row<float>(expert)[i];
      value += bias;
      variance += rounding * square(value) + square(bias - round_to(precision, bias));
    }
  }
  return result;
}

struct Clamped {
  double value, variance;

  // An error that cannot bring the value back within the limits is lost.
  Clamped(double exact, double error_variance, double lowest, double highest)
      : value(std::clamp(exact, lowest, highest)),
        variance(square(exact - value) > square(deviations) * error_variance ? 0 : error_variance) {}
};

Noisy activate(const Noisy& both, const ExpertsSpec& spec, const Formula& formula, DType precision) {
  const int64_t tokens = both.exact.count();
  Noisy result{{tokens, spec.intermediate}, {tokens, spec.intermediate}};
  for (int64_t token = 0; token < tokens; ++token) {
    const double *exact = both.exact[token], *variance = both.variance[token];
    for (int64_t unit = 0; unit < spec.intermediate; ++unit) {
      const int64_t g = spec.gate_row(unit), l = spec.linear_row(unit);
      const Clamped gate(exact[g], variance[g], formula.gate_floor, formula.gate_ceiling);
      const Clamped linear(exact[l], variance[l], -formula.linear_limit, formula.linear_limit);
      const double sigmoid = 1 / (1 + std::exp(-formula.alpha * gate.value));
      const double bend = formula.alpha * gate.value * (1 - sigmoid), factor = linear.value + formula.offset;
      const double value = result.exact[token][unit] = gate.value * sigmoid * factor;
      // The sigmoid, its argument, the offset and both products are rounded. A sigmoid by tanh errs by u / 8 anywhere.
      result.variance[token][unit] =
          square(sigmoid * (1 + bend) * factor) * gate.variance + square(gate.value * sigmoid) * linear.variance +
          rounding_variance(precision) * square(value) * (4 + square(bend)) +
          square(unit_roundoff(precision) / 8 * gate.value * factor) + square(underflow(precision));
    }
  }
  return result;
}

// Indices of the pairs. Each group has one expert.
std::vector<std::vector<size_t>> groups_of(std::span<const Pair> pairs) {
  std::vector<std::vector<size_t>> groups;
  std::map<int64_t, size_t> open;
  for (size_t i = 0; i < pairs.size(); ++i) {
    const auto [entry, is_new] = open.try_emplace(pairs[i].expert, groups.size());
    if (is_new) groups.emplace_back();
    groups[entry->second].push_back(i);
    if (groups[entry->second].size() == group_pairs) open.erase(entry);
  }
  return groups;
}

}  // namespace

Formula Formula::of(const ExpertsSpec& spec) {
  return spec.activation == Activation::silu ? Formula{} : Formula{spec.alpha, -none, spec.limit, spec.limit, 1};
}

std::vector<SlotRow> reference_rows(const Experts& experts, const Formula& formula, std::span<const Pair> pairs,
                                    DType precision) {
  const std::vector<std::vector<size_t>> groups = groups_of(pairs);
  const int64_t count = std::ssize(groups), hidden = experts.w2.rows;
  std::vector<SlotRow> rows(pairs.size());
#pragma omp parallel for schedule(dynamic) if (std::ssize(pairs) * experts.spec.products() > (1 << 24))
  for (int64_t number = 0; number < count; ++number) {
    const std::vector<size_t>& group = groups[number];
    const int64_t expert = pairs[group.front()].expert;
    Rows x(std::ssize(group), experts.w13.columns);
    for (int64_t i = 0; i < std::ssize(group); ++i) std::ranges::copy(pairs[group[i]].x, x[i]);
    const Noisy middle =
        activate(project(experts.w13, expert, x, nullptr, precision), experts.spec, formula, precision);
    const Noisy result = project(experts.w2, expert, middle.exact, &middle.variance, precision);
    for (int64_t i = 0; i < std::ssize(group); ++i) {
      SlotRow& row = rows[group[i]] = {{result.exact[i], result.exact[i] + hidden}, std::vector<float>(hidden)};
      std::transform(result.variance[i], result.variance[i] + hidden, row.spread.begin(),
                     [](double variance) { return static_cast<float>(std::sqrt(variance)); });
    }
  }
  return rows;
}

Expected weighted_sum(std::span<const Term> terms, int64_t hidden, DType precision, DType stored) {
  Expected sum{std::vector<double>(hidden), std::vector<double>(hidden)};
  const double rounding = rounding_variance(precision);
  const auto additions = static_cast<double>(
      std::max<int64_t>(std::ranges::count_if(terms, [](const Term& term) { return term.row != nullptr; }) - 1, 0));
  for (int64_t column = 0; column < hidden; ++column) {
    double exact = 0, magnitude = 0, variance = 0;
    for (const auto& [row, weight] : terms) {
      if (row == nullptr) continue;
      const double term = weight * row->exact[column];
      exact += term;
      magnitude += std::fabs(term);
      // The weight is rounded, and so is its product.
      variance += square(weight * row->spread[column]) + 2 * rounding * square(term);
    }
    // No running sum exceeds that of the terms of one sign.
    variance += additions * rounding * square((magnitude + std::fabs(exact)) / 2);
    const double drift = deviations * std::sqrt(variance);
    sum.exact[column] = exact;
    sum.tolerance[column] = drift + unit_roundoff(stored) * (std::fabs(exact) + drift) +
                            (1 + additions) * std::max(underflow(precision), underflow(stored));
  }
  return sum;
}

}  // namespace routerlab::experts
