#include "stages/layer/recorded.h"

#include <cmath>

#include "core/support/names.h"
#include "stages/layer/results.h"

namespace routerlab::layer {

std::string against_recording(const Layer& layer, const Pass& pass) {
  if (layer.fixture.recordings.empty()) return {};
  const Recording& recording = layer.fixture.recordings.front();
  const int64_t count = std::min(pass.out.rows(), std::ssize(layer.usable));
  int64_t alike = 0;
  double gaps = 0, sizes = 0;
  for (int64_t row = 0; row < count; ++row) {
    const int64_t token = layer.usable[row];
    // Either side of a near-tie is right, and gives another output.
    if (!std::ranges::is_permutation(pass.ids.row<int32_t>(row), recording.outputs.ids.row<int32_t>(token))) continue;
    ++alike;
    const std::vector<float> ours = pass.out.floats(row), theirs = recording.outputs.experts_out.floats(token);
    for (size_t i = 0; i < ours.size(); ++i) {
      gaps += std::pow(double{ours[i]} - theirs[i], 2);
      sizes += std::pow(double{theirs[i]}, 2);
    }
  }
  std::string routed = fmt::format("recorded:{} gives {} of {} the same experts", recording.name, with_commas(alike),
                                   counted(count, "token"));
  if (!(sizes > 0)) return routed;
  return fmt::format("{}, and their outputs differ by {} of their rms", routed, error_text(std::sqrt(gaps / sizes)));
}

}  // namespace routerlab::layer
