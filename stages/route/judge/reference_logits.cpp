#include "stages/route/judge/reference_logits.h"

#include <algorithm>
#include <array>
#include <cfloat>

#include "stages/route/judge/simd/segment_sums.h"

namespace routerlab {
namespace {

// One dot product, seen at the ends of its segments.
struct RunningSum {
  double sum = 0, lowest = 0, highest = 0;
  double magnitude = 0, largest_segment = 0;
  double net_of_segments = 0;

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

std::vector<ReferenceBuild> reference_builds() {
  std::vector<ReferenceBuild> builds = {{"baseline", sum_segments_baseline}};
#ifdef ROUTERLAB_WIDE_REFERENCE
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return builds;
  builds.push_back({"AVX2", sum_segments_avx2});
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq"))
    builds.push_back({"AVX-512", sum_segments_avx512});
#endif
  return builds;
}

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

ReferenceLogits ReferenceLogits::gather(std::span<const int64_t> chosen_tokens) const {
  const auto rows_of = [&]<class Value>(const std::vector<Value>& all) {
    std::vector<Value> rows;
    for (const int64_t token : chosen_tokens)
      rows.insert(rows.end(), all.begin() + token * experts, all.begin() + (token + 1) * experts);
    return rows;
  };
  return {experts, rows_of(values), rows_of(magnitudes), rows_of(tolerances)};
}

ReferenceLogits reference_logits(const Router& router, const Matrix& hidden, const ReferenceBuild& build) {
  const int64_t experts = router.weight.rows();
  const int64_t columns = hidden.columns();
  std::vector<float> weight_magnitude = router.weight.floats();
  const std::vector<double> weight(weight_magnitude.begin(), weight_magnitude.end());
  for (float& magnitude : weight_magnitude) magnitude = std::fabs(magnitude);
  const std::vector<float> bias = router.bias ? router.bias.floats() : std::vector<float>(experts);

  const size_t count = hidden.rows() * experts;
  ReferenceLogits result{experts, std::vector<double>(count), std::vector<float>(count), std::vector<float>(count)};
#pragma omp parallel for schedule(dynamic)
  for (int64_t first = 0; first < hidden.rows(); first += block_tokens) {
    const int64_t tokens = std::min(block_tokens, hidden.rows() - first);
    std::vector<float> x(block_tokens * columns);
    for (int64_t token = 0; token < tokens; ++token) read_row(hidden.view(), first + token, &x[token * columns]);
    std::array<std::vector<double>, 6> planes;
    for (std::vector<double>& plane : planes) plane.resize(experts * block_tokens);
    const SegmentSums block{
        experts,          columns,          x.data(),         weight.data(),    weight_magnitude.data(),
        planes[0].data(), planes[1].data(), planes[2].data(), planes[3].data(), planes[4].data(),
        planes[5].data()};
    build.sum_segments(block);
    for (int64_t token = 0; token < tokens; ++token) {
      for (int64_t expert = 0; expert < experts; ++expert) {
        const int64_t i = expert * block_tokens + token;
        const RunningSum dot{block.sum[i],       block.lowest[i],          block.highest[i],
                             block.magnitude[i], block.largest_segment[i], block.net_of_segments[i]};
        const double own_bias = bias[expert];
        const int64_t at = (first + token) * experts + expert;
        result.values[at] = dot.sum + own_bias;
        result.magnitudes[at] = static_cast<float>(dot.magnitude + std::fabs(own_bias));
        result.tolerances[at] = static_cast<float>(dot.tolerance(columns, own_bias));
      }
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
