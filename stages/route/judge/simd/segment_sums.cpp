// verify/CMakeLists.txt names the function, and renames Eigen's namespace so that the builds share no template.
#include "stages/route/judge/simd/segment_sums.h"

#define EIGEN_DONT_PARALLELIZE  // the threads split the tokens
#define EIGEN_NO_DEBUG
#define EIGEN_NO_IO  // <iostream> would add code that runs at start-up, on any CPU
#include <Eigen/Core>

namespace routerlab {
namespace {

template <class T>
using Rows = Eigen::Matrix<T, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

}  // namespace

void ROUTERLAB_SUM_SEGMENTS(const SegmentSums& block) {
  const Eigen::Map<const Rows<float>> hidden(block.hidden, block_tokens, block.columns);
  const Eigen::Map<const Rows<double>> weight(block.weight, block.experts, block.columns);
  const Eigen::Map<const Rows<float>> weight_magnitude(block.weight_magnitude, block.experts, block.columns);
  const int64_t count = block.experts * block_tokens;
  const auto flat = [count](double* values) { return Eigen::Map<Eigen::ArrayXd>(values, count); };

  Rows<double> x;
  Rows<float> x_magnitude;
  Rows<double> product(block.experts, block_tokens);
  Rows<float> product_magnitude(block.experts, block_tokens);
  Eigen::ArrayXd magnitude(count);
  for (int64_t column = 0; column < block.columns; column += segment_columns) {
    const int64_t width = block.columns - column < segment_columns ? block.columns - column : segment_columns;
    x = hidden.middleCols(column, width).cast<double>();
    x_magnitude = hidden.middleCols(column, width).cwiseAbs();
    product.noalias() = weight.middleCols(column, width) * x.transpose();
    product_magnitude.noalias() = weight_magnitude.middleCols(column, width) * x_magnitude.transpose();
    magnitude = Eigen::Map<Eigen::ArrayXf>(product_magnitude.data(), count).cast<double>();

    flat(block.sum) += flat(product.data());
    flat(block.lowest) = flat(block.lowest).min(flat(block.sum));
    flat(block.highest) = flat(block.highest).max(flat(block.sum));
    flat(block.magnitude) += magnitude;
    flat(block.largest_segment) = flat(block.largest_segment).max(magnitude);
    flat(block.net_of_segments) += flat(product.data()).abs();
  }
}

}  // namespace routerlab
