// The norm's order of operations, which gives a token the same bits on the CPU and the GPU, in any batch.
//
// 1. A piece is 16 bytes of a row: 8 columns, or 4 in fp32. Its squares are added from the left by fmaf, from +0.
// 2. A span is 32 pieces in a row, which a tree adds: piece i + 16 to piece i, then i + 8 to i, and so on to 1.
// 3. Lane i of 32 adds spans i, i + 32, ... from the left, and the same tree adds the lanes.
//
// Whatever lies beyond H counts as +0, which changes no sum of squares.
#pragma once

#include "kernels/norm/norm_problem.h"

namespace routerlab::kernels::norm_order {

constexpr int piece_bytes = 16;
constexpr int lanes = 32;

ROUTERLAB_HOST_DEVICE constexpr int piece_columns(DType type) { return piece_bytes / static_cast<int>(size_of(type)); }

ROUTERLAB_HOST_DEVICE constexpr int spans_in(int64_t columns, DType type) {
  const int span_columns = lanes * piece_columns(type);
  return (static_cast<int>(columns) + span_columns - 1) / span_columns;
}

ROUTERLAB_HOST_DEVICE float add_square(float sum, float value) { return fmaf(value, value, sum); }

ROUTERLAB_HOST_DEVICE float inverse_rms(const NormProblem& problem, float squares) {
  return 1.0F / sqrtf(squares / static_cast<float>(static_cast<int>(problem.x.columns)) + problem.epsilon);
}

ROUTERLAB_HOST_DEVICE float factor_of(const NormProblem& problem, float gain) {
  return (problem.gain_offset + gain) * problem.scale;
}

ROUTERLAB_HOST_DEVICE float normalized(float value, float inverse, float factor) { return value * inverse * factor; }

}  // namespace routerlab::kernels::norm_order
