// Seeded routers whose products reach every corner of a tensor core: subnormals, overflow, zeros, infinity and NaN.
#pragma once

#include "tests/cpp/routers.h"

namespace routerlab::testing {

// Rows differ in scale, so that some pairs of a token and an expert land near each end of fp32.
inline Matrix extreme_matrix(DType dtype, int64_t rows, int64_t columns, Random& random) {
  const int top = dtype == DType::fp16 ? 15 : 127;
  int center = 0;
  int spread = 0;
  int kind = 0;
  return matrix_of(dtype, rows, columns, [&](int64_t /*row*/, int64_t column) {
    if (column == 0) {
      center = pick(random, {0, 0, 0, top / 2, top, -top / 2 - 4, -top / 2 - 9, -top, -top - 5});
      spread = pick(random, {1, 4, 12, top});
      kind = static_cast<int>(random.below(12));
    }
    if (kind == 0 && random.below(columns) == 0) return pick(random, {NAN, INFINITY, -INFINITY});
    if (kind <= 3 && random.below(4) != 0) return pick(random, {0.0F, -0.0F});
    const int exponent = center - static_cast<int>(random.below(spread));
    if (kind <= 5) return std::ldexp(2 - 0x1p-7F, exponent);  // a block of these passes 2^31 units
    const float magnitude = std::ldexp(1 + 0.99F * random.uniform(), exponent);
    return random.below(2) == 0 ? magnitude : -magnitude;
  });
}

}  // namespace routerlab::testing
