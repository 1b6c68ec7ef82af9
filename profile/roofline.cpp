#include "profile/roofline.h"

#include <algorithm>

namespace routerlab {

void count_work(Timing& timing, const RouterSpec& spec, DType logits_dtype) {
  const int64_t tokens = timing.batch_size, hidden = spec.hidden, experts = spec.experts;
  const int64_t operands = tokens * hidden * size_of(spec.input_dtype) + experts * hidden * size_of(spec.weight_dtype) +
                           (spec.has_bias ? experts * size_of(spec.bias_dtype) : 0);
  const int64_t logits = tokens * experts * size_of(logits_dtype);
  const int64_t routes = tokens * spec.rule.top_k * (size_of(DType::int32) + size_of(DType::fp32));
  timing.bytes = (timing.stage == Stage::gate ? logits : operands) + (timing.stage == Stage::logits ? logits : routes);
  timing.flops = timing.stage == Stage::gate ? 0 : 2 * tokens * hidden * experts;
}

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
