#include "kernels/norm/cpu_norm.h"

#include <array>
#include <vector>

#include "kernels/common/multiversion.h"
#include "kernels/norm/norm_order.h"

namespace routerlab::kernels {
namespace {

using namespace norm_order;
using Lanes = std::array<float, lanes>;

float tree_sum(Lanes sums) {
  for (int step = lanes / 2; step > 0; step /= 2) {
    for (int lane = 0; lane < step; ++lane) sums[lane] += sums[lane + step];
  }
  return sums[0];
}

// `values` is padded with zeros to whole spans.
ROUTERLAB_MULTIVERSION float sum_of_squares(const float* values, int spans, int width) {
  Lanes totals{};
  for (int span = 0; span < spans; ++span) {
    Lanes pieces{};
    for (float& piece : pieces) {
      for (int i = 0; i < width; ++i) piece = add_square(piece, *values++);
    }
    totals[span % lanes] += tree_sum(pieces);
  }
  return tree_sum(totals);
}

}  // namespace

void cpu_norm(const NormProblem& problem) {
  const View& x = problem.x;
  if (x.rows == 0) return;
  const int width = piece_columns(x.dtype);
  const int spans = spans_in(x.columns, x.dtype);
  std::vector<float> factors(x.columns);
  read_row(problem.gain, 0, factors.data());
  for (float& factor : factors) factor = factor_of(problem, factor);

  const bool worth_threads = x.rows > 1 && x.rows * x.columns > (1 << 17);
#pragma omp parallel if (worth_threads)
  {
    std::vector<float> values(int64_t{spans} * lanes * width);
    std::vector<float> residual(x.columns);
#pragma omp for schedule(static)
    for (int64_t token = 0; token < x.rows; ++token) {
      read_row(x, token, values.data());
      if (problem.residual) {
        read_row(problem.residual, token, residual.data());
        for (int64_t i = 0; i < x.columns; ++i) write_element(problem.residual, token, i, values[i] + residual[i]);
        read_row(problem.residual, token, values.data());
      }
      const float inverse = inverse_rms(problem, sum_of_squares(values.data(), spans, width));
      for (int64_t i = 0; i < x.columns; ++i) write_element(x, token, i, normalized(values[i], inverse, factors[i]));
    }
  }
}

}  // namespace routerlab::kernels
