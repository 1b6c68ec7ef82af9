// The matrix products of the FP64 reference. segment_sums.cpp is built once for each vector width.
#pragma once

#include <cstdint>

namespace routerlab {

// A whole number of Eigen's register tiles at every width, so that no token takes a path that adds in another order.
constexpr int64_t block_tokens = 96;

// Dot products are taken in segments of H, which shows how their running sums move at no extra cost.
constexpr int64_t segment_columns = 128;

// Plain pointers only: an inline function that a wide build shared with other files could be linked into them all.
struct SegmentSums {
  int64_t experts;
  int64_t columns;
  const float* hidden;            // [block_tokens, H]
  const double* weight;           // [E, H]
  const float* weight_magnitude;  // [E, H]

  // Each is [E, block_tokens], and starts at zero.
  double* sum;
  double* lowest;   // of the running sum
  double* highest;  // likewise
  double* magnitude;
  double* largest_segment;  // by magnitude
  double* net_of_segments;  // the sum of |a segment's sum|
};

void sum_segments_baseline(const SegmentSums& block);
void sum_segments_avx2(const SegmentSums& block);
void sum_segments_avx512(const SegmentSums& block);

}  // namespace routerlab
