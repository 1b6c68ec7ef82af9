#include "core/results/statistics.h"

#include <algorithm>
#include <cmath>

namespace routerlab {
namespace {

// Taking off the producer can leave a round at or below zero.
constexpr double least_time_us = 1e-3;

double chance_of_heads(int heads, int tosses) {
  return std::exp(std::lgamma(tosses + 1) - std::lgamma(heads + 1) - std::lgamma(tosses - heads + 1) -
                  tosses * std::log(2.0));
}

}  // namespace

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

std::optional<Interval> median_interval(std::vector<double> samples) {
  const auto count = static_cast<int>(samples.size());
  // The median lies below the sample of this rank only if fewer than `rank` samples fell below it.
  int rank = 0;
  double tail = chance_of_heads(0, count);
  while (2 * tail <= 1 - confidence) tail += chance_of_heads(++rank, count);
  if (rank == 0) return std::nullopt;
  std::sort(samples.begin(), samples.end());
  return Interval{samples[rank - 1], samples[count - rank]};
}

std::optional<Speedup> speedup_over(const Timing& baseline, const Timing& timing) {
  if (baseline.median_us <= 0 || timing.median_us <= 0) return std::nullopt;
  Speedup speedup{baseline.median_us / timing.median_us};
  if (baseline.rounds_us.size() != timing.rounds_us.size()) return speedup;
  std::vector<double> ratios(timing.rounds_us.size());
  for (size_t round = 0; round < ratios.size(); ++round) {
    ratios[round] =
        std::max(baseline.rounds_us[round], least_time_us) / std::max(timing.rounds_us[round], least_time_us);
  }
  const std::optional<Interval> paired = median_interval(std::move(ratios));
  if (!paired) return speedup;
  // Under drift the ratio of the medians, which readers can check, may lie outside the paired interval.
  const Interval interval{std::min(paired->low, speedup.ratio), std::max(paired->high, speedup.ratio)};
  speedup.interval = interval;
  speedup.verdict = interval.low > 1 && speedup.ratio >= 1 + least_effect        ? Speed::faster
                    : interval.high < 1 && 1 / speedup.ratio >= 1 + least_effect ? Speed::slower
                                                                                 : Speed::no_difference;
  return speedup;
}

void add_speedups(ProfileRun& run, const std::vector<std::string>& baselines) {
  // A table keeps one baseline, even at the batch sizes that it declines.
  std::map<std::pair<std::string, Method>, std::string> chosen;
  for (const std::string& name : baselines) {
    for (const Timing& timing : run.timings) {
      if (timing.tier == name) chosen.try_emplace({timing.stage, timing.method}, name);
    }
  }
  for (Timing& timing : run.timings) {
    const Timing* baseline =
        run.find(chosen[{timing.stage, timing.method}], timing.stage, timing.method, timing.batch_size);
    if (baseline == nullptr) continue;
    timing.baseline = baseline->tier;
    const std::optional<Speedup> speedup = speedup_over(*baseline, timing);
    if (!speedup) continue;
    timing.speedup = speedup->ratio;
    if (baseline == &timing) continue;
    timing.speedup_interval = speedup->interval;
    timing.verdict = speedup->verdict;
  }
}

}  // namespace routerlab
