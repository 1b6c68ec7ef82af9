#include "verify/reference_logits.h"

#define EIGEN_DONT_PARALLELIZE  // the threads split the tokens
#include <Eigen/Core>
#include <algorithm>
#include <cfloat>

namespace routerlab {
namespace {

template <class T>
using Rows = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

// The product is taken in segments of H, which shows how the running sum moves at no extra cost.
constexpr int64_t segment_columns = 128;
constexpr int64_t chunk_tokens = 64;

Rows<float> widened(const View& view) {
  Rows<float> rows(view.rows, view.columns);
  for (int64_t row = 0; row < view.rows; ++row) read_row(view, row, rows.row(row).data());
  return rows;
}

// One dot product, seen at the ends of its segments.
struct RunningSum {
  double sum = 0, lowest = 0, highest = 0;
  double magnitude = 0, largest_segment = 0;
  double net_of_segments = 0;

  void add(double segment_sum, double segment_magnitude) {
    sum += segment_sum;
    lowest = std::min(lowest, sum);
    highest = std::max(highest, sum);
    magnitude += segment_magnitude;
    largest_segment = std::max(largest_segment, segment_magnitude);
    net_of_segments += std::fabs(segment_sum);
  }

  double tolerance(int64_t hidden, double bias) const {
    const auto columns = static_cast<double>(hidden);
    const double total = magnitude + std::fabs(bias);
    const double blocks = std::ceil(columns / 8);  // Ampere's, which are the shortest
    // No running sum over neighbouring columns is larger than this, wherever it starts.
    const double swing = highest - lowest + largest_segment / 2 + std::fabs(bias);
    // A tensor core cuts its result (2u) and its eight terms (u each) toward zero. The terms' errors cancel as far as
    // their signs do.
    const double one_sided = magnitude > 0 ? net_of_segments / magnitude : 0;
    const double truncation = blocks * (2 + 8 * one_sided) * swing;
    // Rounding to nearest, in any order, wanders like a random walk.
    const double rounding = (8 + std::sqrt(columns) / 2) * total;
    const double certain = std::max(columns + 1, 10 * blocks) * total;
    const double flushed_products = columns * FLT_MIN;
    return fp32_roundoff * std::min(truncation + rounding, certain) + flushed_products;
  }
};

}  // namespace

bool ReferenceLogits::finite(int64_t token) const {
  const auto first = magnitudes.begin() + token * experts;
  return std::all_of(first, first + experts, [](float magnitude) { return magnitude <= FLT_MAX; });
}

Matrix ReferenceLogits::as_fp32() const {
  Matrix matrix(DType::fp32, tokens(), experts);
  std::transform(values.begin(), values.end(), matrix.view().row<float>(0),
                 [](double z) { return static_cast<float>(z); });
  return matrix;
}

ReferenceLogits reference_logits(const Router& router, const Matrix& hidden) {
  const int64_t experts = router.weight.rows();
  const int64_t columns = hidden.columns();
  const Rows<float> narrow_weight = widened(router.weight.view());
  const Rows<double> weight = narrow_weight.cast<double>();
  const Rows<float> weight_magnitude = narrow_weight.cwiseAbs();
  const std::vector<float> bias = router.bias ? router.bias.floats() : std::vector<float>(experts);

  const size_t count = hidden.rows() * experts;
  ReferenceLogits result{experts, std::vector<double>(count), std::vector<float>(count), std::vector<float>(count)};
#pragma omp parallel for schedule(dynamic)
  for (int64_t first = 0; first < hidden.rows(); first += chunk_tokens) {
    const Rows<float> x = widened(hidden.view().slice(first, std::min(chunk_tokens, hidden.rows() - first)));
    std::vector<RunningSum> sums(x.rows() * experts);
    Rows<double> z;
    Rows<float> magnitude;
    for (int64_t column = 0; column < columns; column += segment_columns) {
      const int64_t width = std::min(segment_columns, columns - column);
      z.noalias() = x.middleCols(column, width).cast<double>() * weight.middleCols(column, width).transpose();
      magnitude.noalias() =
          x.middleCols(column, width).cwiseAbs() * weight_magnitude.middleCols(column, width).transpose();
      for (size_t i = 0; i < sums.size(); ++i) sums[i].add(z.data()[i], magnitude.data()[i]);
    }
    for (size_t i = 0; i < sums.size(); ++i) {
      const double own_bias = bias[i % experts];
      const size_t at = first * experts + i;
      result.values[at] = sums[i].sum + own_bias;
      result.magnitudes[at] = static_cast<float>(sums[i].magnitude + std::fabs(own_bias));
      result.tolerances[at] = static_cast<float>(sums[i].tolerance(columns, own_bias));
    }
  }
  return result;
}

ReferenceLogits exact_logits(const Matrix& logits) {
  const std::vector<float> values = logits.floats();
  ReferenceLogits result{logits.columns(), {values.begin(), values.end()}, values, std::vector<float>(values.size())};
  for (float& magnitude : result.magnitudes) magnitude = std::fabs(magnitude);
  return result;
}

}  // namespace routerlab
