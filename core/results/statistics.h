// From samples of time to medians, speed-ups and verdicts (docs/profiling.md).
#pragma once

#include "core/results/profile_results.h"

namespace routerlab {

constexpr double confidence = 0.995;
constexpr double least_effect = 0.01;
// With fewer, even the smallest and the largest sample do not enclose the median surely enough.
constexpr int fewest_rounds_for_interval = 9;

// Interpolates between neighbouring samples. There must be at least one.
double quantile(std::vector<double> samples, double fraction);

void summarize_samples(const std::vector<double>& microseconds, Timing& timing);

// The sign test's interval, which assumes no distribution: times have long tails, and come in steps.
std::optional<Interval> median_interval(std::vector<double> samples);

struct Speedup {
  double ratio = 1;  // of the medians
  std::optional<Interval> interval;
  std::optional<Speed> verdict;
};

// For two timings of one run, batch size and method. Ratios are taken round by round, so drift cancels. Absent if
// either time is not positive.
std::optional<Speedup> speedup_over(const Timing& baseline, const Timing& timing);

// Each timing is compared with the first of `baselines` that has the same stage and method.
void add_speedups(ProfileRun& run, const std::vector<std::string>& baselines);

}  // namespace routerlab
