#include "profile/roofline.h"

#include <algorithm>

namespace routerlab {

void add_limits(ProfileRun& run) {
  if (!run.ceilings) return;
  for (Timing& timing : run.timings) {
    if (timing.method == Method::host_clock) continue;
    const auto floor = std::ranges::find(run.floors, timing.method, &Floor::method);
    const auto [microseconds, limit] =
        std::max({std::pair(floor == run.floors.end() ? 0.0 : floor->median_us, Limit::launch),
                  std::pair(1e6 * static_cast<double>(timing.bytes) / run.ceilings->bytes_per_second, Limit::memory),
                  std::pair(1e6 * static_cast<double>(timing.flops) / run.ceilings->flops_per_second, Limit::compute)});
    timing.limit = limit;
    timing.limit_us = microseconds;
  }
}

}  // namespace routerlab
