// The model of tensor_core_model.h for Hopper, on eight sums at once and without a branch.
//
// Significands and exponents are kept apart, so no product overflows or underflows on the way.
#pragma once

#include "kernels/route/cpu/tensor_core_model.h"
#include "kernels/route/order/canonical_order.h"

namespace routerlab::kernels::lanes {

constexpr int width = 8;

using Floats = float __attribute__((vector_size(4 * width)));
using Ints = int32_t __attribute__((vector_size(4 * width)));
using Words = uint32_t __attribute__((vector_size(4 * width)));

// Every caller inlines these, so how an older CPU would pass vectors does not matter.
#pragma GCC diagnostic ignored "-Wpsabi"
#define ROUTERLAB_LANES [[gnu::always_inline]] inline

ROUTERLAB_LANES Ints larger(const Ints& a, const Ints& b) { return a > b ? a : b; }
ROUTERLAB_LANES Ints smaller(const Ints& a, const Ints& b) { return a < b ? a : b; }
ROUTERLAB_LANES Ints all(int32_t value) { return Ints{} + value; }
ROUTERLAB_LANES Ints bits(const Floats& values) { return reinterpret_cast<Ints>(values); }
ROUTERLAB_LANES Floats floats(const Ints& bits) { return reinterpret_cast<Floats>(bits); }

constexpr int exponent_bias = 127;
constexpr int fraction_bits = 23;
constexpr int32_t hidden_bit = 1 << fraction_bits;
constexpr int32_t fraction_mask = hidden_bit - 1;
constexpr int32_t infinity_bits = 0xFF << fraction_bits;

// So small that a zero sets no block's exponent, whatever it is multiplied by.
constexpr int exponent_of_zero = -1000;

ROUTERLAB_LANES Ints exponent_field(const Floats& values) { return bits(values) >> fraction_bits & 0xFF; }

// Each value is significand / 2 times 2^exponent. Infinity and NaN are their own significands.
struct alignas(4 * width) Operands {
  Floats significand;
  Ints exponent;
};

ROUTERLAB_LANES void take_apart(const Floats& values, DType type, Operands& operands) {
  const Ints exponent =
      smaller(larger(exponent_field(values) - exponent_bias, all(min_normal_exponent(type))), all(exponent_bias));
  operands.significand = values * floats((exponent_bias + 1 - exponent) << fraction_bits);
  operands.exponent = values == 0 ? all(exponent_of_zero) : exponent;
}

// a + b, cut toward zero to 24 bits. The sum can need 33, so the halves are added apart.
ROUTERLAB_LANES Floats truncated_sum(const Ints& a, const Ints& b) {
  const Floats high = __builtin_convertvector((a >> 16) + (b >> 16), Floats) * 65536.0F;
  const Floats low = __builtin_convertvector((a & 0xFFFF) + (b & 0xFFFF), Floats);
  const Floats nearest = high + low;
  const Floats left_out = low - (nearest - high);
  return floats(bits(nearest) + (left_out * nearest < 0));  // true is -1
}

// whole times 2^exponent, cut toward zero where that is subnormal.
ROUTERLAB_LANES Floats scaled(const Floats& whole, const Ints& exponent) {
  const Ints field = whole == 0 ? all(-31) : exponent_field(whole) + exponent;
  const Ints fraction = bits(whole) & fraction_mask;
  const Ints subnormal = (fraction | hidden_bit) >> smaller(larger(1 - field, all(0)), all(31));
  const Ints normal = larger(smaller(field, all(0xFF)), all(0)) << fraction_bits | fraction;
  return floats((field > 0 ? smaller(normal, all(infinity_bits)) : subnormal) | (bits(whole) & INT32_MIN));
}

// Adds one block of one token, times eight experts. `x` holds columns in its lanes, and `w` holds experts.
ROUTERLAB_LANES void add_block(const Operands* x, const Operands* w, Floats& sum) {
  constexpr TensorCore core = hopper_tensor_core;
  static_assert(core.block_columns == canonical::block_columns);

  const Ints sum_field = exponent_field(sum);
  const Ints sum_exponent = sum == 0 ? all(core.least_exponent) : larger(sum_field, all(1)) - exponent_bias;
  Ints largest = all(core.least_exponent);
#pragma GCC unroll 16
  for (int i = 0; i < core.block_columns; ++i)
    largest = larger(largest, x[i / width].exponent[i % width] + w[i].exponent);
  largest = larger(largest, sum_exponent);

  // Converting to an integer cuts a product toward zero to whole units.
  const Ints field_offset = exponent_bias + core.kept_bits - 2 - largest;
  constexpr int negligible_field = 64;  // far below one unit, and far above the subnormals, which are slow
  Words units{};
  Floats not_finite = sum_field == 0xFF ? sum : Floats{};
#pragma GCC unroll 16
  for (int i = 0; i < core.block_columns; ++i) {
    const Floats product = x[i / width].significand[i % width] * w[i].significand;
    const Ints field = larger(x[i / width].exponent[i % width] + w[i].exponent + field_offset, all(negligible_field));
    units += reinterpret_cast<Words>(__builtin_convertvector(product * floats(field << fraction_bits), Ints));
    not_finite += product;
  }

  const Ints sum_significand = (bits(sum) & fraction_mask) | (sum_field > 0 ? all(hidden_bit) : all(0));
  const Ints magnitude =
      sum_significand << (core.kept_bits - fraction_bits) >> smaller(largest - sum_exponent, all(31));
  const Floats whole = truncated_sum(reinterpret_cast<Ints>(units), sum < 0 ? -magnitude : magnitude);
  sum = exponent_field(not_finite) == 0xFF ? not_finite : scaled(whole, largest - core.kept_bits);
}

}  // namespace routerlab::kernels::lanes
