// FP64 logits, and how far an honest fp32 sum may stray from each (docs/verification.md).
#pragma once

#include <span>
#include <vector>

#include "core/model/router.h"

namespace routerlab {

constexpr double fp32_roundoff = unit_roundoff(DType::fp32);  // u

// Each is [tokens, E].
struct ReferenceLogits {
  int64_t experts = 0;
  std::vector<double> values;
  std::vector<float> magnitudes;  // T: the sum of |x w|, plus |bias|
  std::vector<float> tolerances;  // before the output's own rounding

  int64_t tokens() const { return std::ssize(values) / experts; }
  std::span<const double> row(int64_t token) const { return std::span(values).subspan(token * experts, experts); }
  // False for a row with NaN or infinity, or whose sums can overflow fp32.
  bool finite(int64_t token) const;
  Matrix as_fp32() const;
  ReferenceLogits gather(std::span<const int64_t> chosen_tokens) const;
};

struct SegmentSums;

// The reference's matrix products, as compiled for one vector width.
struct ReferenceBuild {
  const char* name;
  void (*sum_segments)(const SegmentSums&);
};

// Those that this CPU can run, with the widest last.
std::vector<ReferenceBuild> reference_builds();

ReferenceLogits reference_logits(const Router& router, const Matrix& hidden,
                                 const ReferenceBuild& build = reference_builds().back());

// For a gate, whose input is exact.
ReferenceLogits exact_logits(const Matrix& logits);

}  // namespace routerlab
