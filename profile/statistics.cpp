#include "profile/statistics.h"

#include <algorithm>

namespace routerlab {

double quantile(std::vector<double> samples, double fraction) {
  std::sort(samples.begin(), samples.end());
  const double position = fraction * static_cast<double>(samples.size() - 1);
  const auto below = static_cast<size_t>(position);
  return std::lerp(samples[below], samples[std::min(below + 1, samples.size() - 1)],
                   position - static_cast<double>(below));
}

void summarize_samples(const std::vector<double>& microseconds, Timing& timing) {
  timing.median_us = quantile(microseconds, 0.5);
  timing.lower_quartile_us = quantile(microseconds, 0.25);
  timing.upper_quartile_us = quantile(microseconds, 0.75);
  timing.samples = static_cast<int>(microseconds.size());
}

void add_speedups(std::vector<Timing>& timings, const std::vector<std::string>& baselines) {
  for (Timing& timing : timings) {
    for (const std::string& name : baselines) {
      const auto same_table = [&](const Timing& other) {
        return other.tier == name && other.stage == timing.stage && other.method == timing.method;
      };
      if (std::none_of(timings.begin(), timings.end(), same_table)) continue;
      // A table keeps one baseline, even at the batch sizes that it declines.
      const auto baseline = std::find_if(timings.begin(), timings.end(), [&](const Timing& other) {
        return same_table(other) && other.batch_size == timing.batch_size;
      });
      if (baseline != timings.end()) {
        timing.baseline = name;
        if (timing.median_us > 0 && baseline->median_us > 0) timing.speedup = baseline->median_us / timing.median_us;
      }
      break;
    }
  }
}

}  // namespace routerlab
