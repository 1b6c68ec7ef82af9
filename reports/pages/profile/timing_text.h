// How every report picks and words timings.
#pragma once

#include "core/results/profile_results.h"
#include "reports/print/document.h"

namespace routerlab {

// The steps that were timed, with their variants, in the stage's order.
std::vector<std::string> stages_of(const ProfileRun& run);
// Those of `step` first, then those of the main step.
std::vector<std::string> stages_from(const ProfileRun& run, const std::string& step);
// Whether its steps follow each other, so that each counts. Otherwise the main step holds the others.
bool has_separate_steps(const std::string& stage);
// The tier, and the step too where steps are separate.
std::string tier_and_step(const Timing& timing);

// By rising batch size.
std::vector<const Timing*> timings_of(const ProfileRun& run, const std::string& stage, Method method);
// In the order that the user gave.
std::vector<std::string> tiers_of(const ProfileRun& run, const std::string& stage, Method method);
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

std::string not_a_serving_gain(const std::string& stage);

}  // namespace routerlab
