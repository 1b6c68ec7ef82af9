#include "stages/norm/reference.h"

#include <algorithm>
#include <cfloat>

namespace routerlab::norm {
namespace {

constexpr double fp32_roundoff = unit_roundoff(DType::fp32);
// The mean, epsilon, an approximate division and root, and the products, with room to spare.
constexpr double fp32_steps = 32;
// Fast-math kernels flush what lies below it to zero.
constexpr double least_normal = FLT_MIN;

bool multiplies_exactly(double factor) {
  int exponent = 0;
  return factor == 0 || std::frexp(std::fabs(factor), &exponent) == 0.5;
}

}  // namespace

Reference::Reference(const Norm& norm) : norm_(norm), type_(norm.x.dtype()), roundoff_(unit_roundoff(type_)) {
  for (const float gain : norm.gain.floats()) columns_.push_back(column_of(gain));
}

Reference::Column Reference::column_of(float gain) const {
  const DType gain_type = norm_.gain.dtype();
  const auto offset = static_cast<float>(norm_.gain_offset);
  const double exact = norm_.gain_offset + gain;
  // Engines cast the gain to the rows' type, and keep 1 + g in either type. In fp32, n + n g can cancel.
  double error = 0;
  for (const float stored : {gain, round_to(type_, gain)}) {
    for (const DType type : {type_, gain_type, DType::fp32})
      error = std::max(error, std::fabs((offset != 0 ? round_to(type, offset + stored) : stored) - exact));
  }
  double largest = std::fabs(exact) + error + offset * 2 * fp32_roundoff * (1 + std::fabs(gain));
  if (!multiplies_exactly(exact)) largest *= 1 + roundoff_;
  // The scale is rounded itself, and so is its product.
  if (!multiplies_exactly(norm_.scale)) largest *= std::pow(1 + unit_roundoff(coarser(type_, gain_type)), 2);

  const double least = type_ == DType::fp16 || gain_type == DType::fp16 ? 0x1p-25 : least_normal;
  return {exact * norm_.scale, largest * norm_.scale, 2 * least * (1 + largest) * (1 + norm_.scale)};
}

Row Reference::row(int64_t token) const {
  const std::vector<float> x = norm_.x.floats(token);
  const std::vector<float> residual = norm_.residual ? norm_.residual.floats(token) : std::vector<float>(x.size());
  Row row{std::vector<double>(x.size()), std::vector<double>(x.size())};
  double rounded_squares = 0;
  int64_t terms = 0;  // adding a zero is exact
  for (size_t i = 0; i < x.size(); ++i) {
    const double sum = double{x[i]} + residual[i];
    const double rounded = round_to(type_, x[i] + residual[i]);
    row.sums[i] = sum;
    row.sum_errors[i] = std::fabs(rounded - sum) + 3 * least_normal;
    row.squares += sum * sum;
    rounded_squares += rounded * rounded;
    terms += sum != 0 ? 1 : 0;
  }
  const auto inverse_of = [&](double squares) {
    return 1 / std::sqrt(squares / static_cast<double>(x.size()) + norm_.epsilon);
  };
  row.inverse = inverse_of(row.squares);
  // Positive terms, added in any order, lose one roundoff each at most. The root halves that.
  const double in_fp32 = std::expm1((static_cast<double>(terms) / 2 + fp32_steps) * fp32_roundoff);
  const double of_rough_root = roundoff_ / 8;
  const double of_rounded_sums = std::fabs(inverse_of(rounded_squares) / row.inverse - 1);
  row.inverse_error = (1 + in_fp32) * (1 + of_rough_root) * (1 + of_rounded_sums) - 1;
  return row;
}

bool Reference::has_answer(const Row& row) const {
  // Beyond these, fp32's squares overflow, or those that underflow could matter.
  if (!(row.squares < 0x1p126 && row.inverse < 0x1p48)) return false;
  const double most = type_ == DType::fp16 ? 65504 : 0x1p127;
  for (int64_t column = 0; column < std::ssize(row.sums); ++column) {
    const Bounded value = result(row, column);
    const double before_scale = (std::fabs(value.exact) + value.tolerance) / std::min(norm_.scale, 1.0);
    if (!(std::fabs(row.sums[column]) <= most && before_scale <= most)) return false;
  }
  return true;
}

}  // namespace routerlab::norm
