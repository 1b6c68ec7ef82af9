// What router-profile measured. docs/profiling.md defines each method.
#pragma once

#include <optional>

#include "core/results/results.h"

namespace routerlab {

enum class Method { behind_producer, back_to_back, span, host_clock, eager };
constexpr auto enum_names(Method /*tag*/) {
  return std::array{"behind_producer", "back_to_back", "span", "host_clock", "eager"};
}

// From the nearest to serving on.
inline constexpr std::array methods_by_preference = {Method::behind_producer, Method::back_to_back, Method::eager,
                                                     Method::span, Method::host_clock};

enum class Speed { faster, slower, no_difference };
constexpr auto enum_names(Speed /*tag*/) { return std::array{"faster", "slower", "no_difference"}; }

enum class Limit { launch, memory, compute };
constexpr auto enum_names(Limit /*tag*/) { return std::array{"launch", "memory", "compute"}; }

struct Interval {
  double low = 0;
  double high = 0;
};

// From the start of the call's first kernel.
struct KernelTime {
  double start_us = 0;
  double duration_us = 0;
};

// One tier, doing one stage at one batch size, by one method.
struct Timing {
  std::string tier;
  std::string stage;  // a step, with its variant if the run has several
  Method method = Method::behind_producer;
  int64_t batch_size = 0;
  double median_us = 0;
  double lower_quartile_us = 0;
  double upper_quartile_us = 0;
  int samples = 0;
  std::string baseline;                      // empty if none ran here
  std::optional<double> speedup;             // the baseline's time over this one's
  std::vector<KernelLaunch> kernels;         // for spans
  std::vector<KernelTime> kernel_times;      // the medians for each of `kernels`
  std::vector<double> rounds_us;             // in step with those of the other tiers; spans have none
  std::optional<Interval> speedup_interval;  // absent for spans, and with too few rounds
  std::optional<Speed> verdict;              // likewise
  int64_t bytes = 0;                         // the fewest that the stage must read and write
  int64_t flops = 0;
  std::optional<Limit> limit;  // the ceiling that allows the least; absent where none was measured
  double limit_us = 0;
  Details details;  // of the variant
};

// A kernel that does nothing, timed as the tiers were.
struct Floor {
  Method method = Method::behind_producer;
  double median_us = 0;
};

// Measured on the card.
struct Ceilings {
  double bytes_per_second = 0;
  double flops_per_second = 0;  // of a large bf16 product
};

// Of an SM during the rounds.
struct ClockRates {
  double lowest_mhz = 0;
  double median_mhz = 0;
  double rated_mhz = 0;
};

struct ProfiledTier : TierOutcome {
  std::vector<std::string> notes;
  Details details;
};

struct ProfileRun {
  FixtureSummary fixture;
  bool pdl = true;
  int weight_copies = 0;       // that GPU timings rotate through
  int64_t rotation_bytes = 0;  // their total size
  bool cold_weights = false;   // whether each copy has left the L2 before its turn
  std::vector<ProfiledTier> tiers;
  std::vector<Timing> timings;
  std::vector<Floor> floors;
  std::optional<Ceilings> ceilings;
  std::optional<ClockRates> clock;
  std::vector<std::string> warnings;  // what may have spoilt the times
  std::string stage;
  Details details;

  // Null if it was not timed.
  const Timing* find(const std::string& tier, const std::string& step, Method method, int64_t batch_size) const {
    for (const Timing& timing : timings) {
      if (timing.batch_size == batch_size && timing.method == method && timing.stage == step && timing.tier == tier)
        return &timing;
    }
    return nullptr;
  }
};

struct ProfileResults {
  std::string command;
  Environment environment;
  std::vector<ProfileRun> runs;  // one for each shape, state of the weights and setting of PDL
};

}  // namespace routerlab
