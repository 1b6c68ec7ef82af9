// From samples to the figures of a Timing.
#pragma once

#include "core/profile_results.h"

namespace routerlab {

// Interpolates between neighbouring samples. There must be at least one.
double quantile(std::vector<double> samples, double fraction);

void summarize_samples(const std::vector<double>& microseconds, Timing& timing);

// Each timing is compared with the first of `baselines` that has the same stage, method and batch size.
void add_speedups(std::vector<Timing>& timings, const std::vector<std::string>& baselines);

}  // namespace routerlab
