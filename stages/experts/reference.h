// The experts in FP64, and how far rounding may take a kernel from them. docs/experts.md derives the bounds.
#pragma once

#include <limits>

#include "core/model/experts.h"

namespace routerlab::experts {

// g sigmoid(alpha g) (l + offset), after the gate g and the linear part l have been clamped.
struct Formula {
  static constexpr double none = std::numeric_limits<double>::infinity();

  double alpha = 1;
  double gate_floor = -none, gate_ceiling = none, linear_limit = none;
  double offset = 0;

  static Formula of(const ExpertsSpec& spec);
};

// One token in one expert.
struct Pair {
  int64_t expert = 0;
  std::span<const float> x;
};

// A pair's row, before it is weighted.
struct SlotRow {
  std::vector<double> exact;
  std::vector<float> spread;  // the standard deviation of a kernel's error, at most
};

// For a kernel that rounds to `precision` after every operation, and adds its products in fp32.
std::vector<SlotRow> reference_rows(const Experts& experts, const Formula& formula, std::span<const Pair> pairs,
                                    DType precision);

// What a row of outputs must be.
struct Expected {
  std::vector<double> exact, tolerance;
};

struct Term {
  const SlotRow* row = nullptr;  // null for a slot without an expert
  double weight = 0;
};

// The terms may be added in any order. The sum is stored as `stored`.
Expected weighted_sum(std::span<const Term> terms, int64_t hidden, DType precision, DType stored);

}  // namespace routerlab::experts
