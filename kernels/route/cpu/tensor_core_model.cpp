#include "kernels/route/cpu/tensor_core_model.h"

#include <algorithm>

#include "kernels/route/order/bf16_terms.h"
#include "kernels/route/order/canonical_order.h"

namespace routerlab::kernels {
namespace {

int exponent_of(DType type, float value) { return std::max(std::ilogb(value), min_normal_exponent(type)); }

float add_block(TensorCore core, DType type, const float* x, const float* w, int length, float sum) {
  // No product overflows a double, so this is finite unless an operand is not.
  double plain_sum = sum;
  for (int i = 0; i < length; ++i) plain_sum += static_cast<double>(x[i]) * w[i];
  if (!std::isfinite(plain_sum)) return static_cast<float>(plain_sum);

  // A product's exponent is the sum of its operands' exponents: it is not renormalised.
  int largest = sum != 0 ? exponent_of(DType::fp32, sum) : core.least_exponent;
  for (int i = 0; i < length; ++i) {
    if (x[i] != 0 && w[i] != 0) largest = std::max(largest, exponent_of(type, x[i]) + exponent_of(type, w[i]));
  }

  // Every term is cut toward zero to a whole number of units, and the units add exactly.
  const double units_per_one = std::ldexp(1.0, core.kept_bits - largest);
  auto units = static_cast<int64_t>(sum * units_per_one);
  for (int i = 0; i < length; ++i) units += static_cast<int64_t>(static_cast<double>(x[i]) * w[i] * units_per_one);

  const double exact = static_cast<double>(units) / units_per_one;
  if (std::fabs(exact) >= 0x1p128) return exact < 0 ? -INFINITY : INFINITY;
  const auto nearest = static_cast<float>(exact);
  return std::fabs(nearest) > std::fabs(exact) ? std::nextafter(nearest, 0.0F) : nearest;
}

float add_chain(TensorCore core, DType type, const float* x, const float* w, int length, float sum) {
  for (int first = 0; first < length; first += core.block_columns) {
    sum = add_block(core, type, x + first, w + first, std::min(core.block_columns, length - first), sum);
  }
  return sum;
}

float slice_sum(TensorCore core, DType type, const float* x, const float* w, int length) {
  if (type != DType::fp32) return tensor_core_chain(core, type, x, w, length);
  float sum = 0;
  for (int term = 0; term < canonical::weight_terms; ++term) {
    float terms[canonical::slice_columns];
    for (int i = 0; i < length; ++i) terms[i] = float_from_bits(canonical::bf16_terms(w[i]).bits[term]);
    sum = add_chain(core, DType::bf16, x, terms, length, sum);
  }
  return sum;
}

}  // namespace

float tensor_core_chain(TensorCore core, DType type, const float* x, const float* w, int length) {
  return add_chain(core, type, x, w, length, 0);
}

float canonical_dot(TensorCore core, DType type, const float* x, const float* w, int length) {
  const int part_columns = canonical::slices_per_part(length) * canonical::slice_columns;
  float total = 0;
  for (int part = 0; part < length; part += part_columns) {
    float part_sum = 0;
    for (int slice = part; slice < std::min(length, part + part_columns); slice += canonical::slice_columns) {
      part_sum += slice_sum(core, type, x + slice, w + slice, std::min(canonical::slice_columns, length - slice));
    }
    total += part_sum;
  }
  return total;
}

}  // namespace routerlab::kernels
