// How every report picks and words timings.
#pragma once

#include "core/results/profile_results.h"
#include "reports/print/document.h"

namespace routerlab {

inline constexpr std::array all_stages = {Stage::logits, Stage::gate, Stage::route};

// By rising batch size.
std::vector<const Timing*> timings_of(const ProfileRun& run, Stage stage, Method method);
// In the order that the user gave.
std::vector<std::string> tiers_of(const ProfileRun& run, Stage stage, Method method);
// The GPU method that is nearest to serving, then the host's clock, each if the run has it.
std::vector<Method> leading_methods(const ProfileRun& run);

// "behind a producer".
std::string method_text(Method method);
std::string method_meaning(Method method);
// "cold weights, PDL on".
std::string conditions_text(const ProfileRun& run);
// Conditions, the floor, the clock and the ceilings, as far as the run has them.
std::vector<std::string> gpu_timing_facts(const ProfileRun& run);

// Without a unit.
std::string microseconds_text(double microseconds);
// "2.00 ±0.4%": the median, and half the distance between the quartiles.
std::string median_and_spread(const Timing& timing);
// Near 1, a third decimal tells a 1% effect from none.
std::string ratio_text(double ratio);
std::string interval_text(const std::optional<Interval>& interval);
Cell speed_cell(std::optional<Speed> verdict);

// Each kernel of each of these spans, with its time and what it was launched with.
Table kernel_times_table(const std::vector<const Timing*>& spans);
// Bytes and FLOPs against the limit that binds.
Table limits_table(const std::vector<const Timing*>& timings);

constexpr const char* not_a_serving_gain =
    "A speed-up is that of the router alone, which is a small part of a model's step. It is not a gain in serving.";

}  // namespace routerlab
