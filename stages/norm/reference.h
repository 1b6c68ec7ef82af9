// The norm in FP64, and how far rounding can take a right result from it. docs/norm.md derives the bounds.
#pragma once

#include <bit>

#include "core/model/norm.h"

namespace routerlab::norm {

// One token, between the sum of squares and the gain.
struct Row {
  std::vector<double> sums;        // x + residual
  std::vector<double> sum_errors;  // of rounding each to the rows' type
  double squares = 0;
  double inverse = 0;        // 1 / sqrt(mean square + epsilon)
  double inverse_error = 0;  // relative
};

struct Bounded {
  double exact = 0;
  double tolerance = 0;

  bool holds(double value) const { return std::fabs(value - exact) <= tolerance; }  // never a NaN
};

class Reference {
 public:
  // The norm must outlive this.
  explicit Reference(const Norm& norm);

  const Norm& norm() const { return norm_; }
  Row row(int64_t token) const;
  // False if an input is not finite, or if a right kernel could overflow or divide by zero.
  bool has_answer(const Row& row) const;

  static Bounded residual(const Row& row, int64_t column) { return {row.sums[column], row.sum_errors[column]}; }

  Bounded result(const Row& row, int64_t column) const {
    const Column& own = columns_[column];
    const double exact = row.sums[column] * row.inverse * own.factor;
    const double normalized =
        (std::fabs(row.sums[column]) + row.sum_errors[column]) * row.inverse * (1 + row.inverse_error);
    const double largest = normalized * own.largest_factor;
    return {exact, largest - std::fabs(exact) + half_ulp(largest) + own.underflow * (1 + normalized)};
  }

  // Of the rows' type, at a magnitude that is normal in it.
  double half_ulp(double magnitude) const {
    constexpr uint64_t exponent_bits = 0x7FF0000000000000;
    return std::bit_cast<double>(std::bit_cast<uint64_t>(magnitude) & exponent_bits) * roundoff_;
  }

 private:
  struct Column {
    double factor = 0;          // (gain_offset + gain) * scale
    double largest_factor = 0;  // in magnitude, with every rounding of a product but the last
    double underflow = 0;
  };
  Column column_of(float gain) const;

  const Norm& norm_;
  DType type_;
  double roundoff_;
  std::vector<Column> columns_;
};

}  // namespace routerlab::norm
