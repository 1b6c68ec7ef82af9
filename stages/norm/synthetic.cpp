// The residual is noise in channels of uneven scale, a few of them 20 times larger, as in real residual streams. x is
// smaller, as a branch's output is. Tokens differ in size, so that no two have the same root mean square.
#include "stages/norm/synthetic.h"

#include "core/support/random.h"

namespace routerlab::norm {

Norm synthesize(const Norm& like, int64_t first, int64_t count, uint64_t seed) {
  const int64_t hidden = like.x.columns();
  const Matrix blank(like.x.dtype(), count, hidden);
  Norm norm = like.on(blank, like.residual ? blank : Matrix());

  constexpr uint64_t channel_stream = uint64_t{1} << 56;  // apart from those of the router's data
  Random channels(seed, channel_stream);
  std::vector<float> means(hidden), spreads(hidden);
  for (int64_t column = 0; column < hidden; ++column) {
    const bool is_outlier = channels.below(1024) == 0;
    means[column] = is_outlier ? 20 : channels.bell() / 4;
    spreads[column] = is_outlier ? 4 : 0.5F + channels.uniform();
    const float factor = (is_outlier ? 0.25F : 1) * (1 + channels.bell() / 4);
    write_element(norm.gain.view(), 0, column, factor - static_cast<float>(norm.gain_offset));
  }

  const View x = norm.x.view(), residual = norm.residual.view();
#pragma omp parallel for if (count * hidden > (1 << 18))
  for (int64_t row = 0; row < count; ++row) {
    Random random(seed, channel_stream + 1 + first + row);
    const float size = 0.25F + 2 * random.uniform();
    for (int64_t column = 0; column < hidden; ++column) {
      const float stream = size * (means[column] + spreads[column] * random.bell());
      const float branch = size * random.bell() / 2;
      write_element(x, row, column, like.residual ? branch : branch + stream);
      if (like.residual) write_element(residual, row, column, stream);
    }
  }
  return norm;
}

}  // namespace routerlab::norm
