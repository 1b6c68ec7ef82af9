// Which tier is quickest at which batch sizes, and whether that depends on how it is timed.
#pragma once

#include "core/results/profile_results.h"

namespace routerlab {

// Between two neighbouring batch sizes that were timed.
struct Crossover {
  std::string from, to;
  int64_t last_size = 0;           // at which `from` is kept
  int64_t next_size = 0;           // at which `to` takes over
  std::optional<double> estimate;  // where straight lines between their times meet
};

struct Dispatch {
  std::string stage;
  Method method = Method::behind_producer;
  std::string tiers;  // as --tiers takes it: "gemv@1-16/mma"
  std::vector<Crossover> crossovers;
};

// The fewest pieces such that no tier is slower than the best at any size. Absent if `tiers` leave no choice, or
// if any of those comparisons has no verdict.
std::optional<Dispatch> best_dispatch(const ProfileRun& run, const std::string& stage, Method method,
                                      const std::vector<std::string>& tiers);

// Of all the run's tiers, for each stage by its leading method on each device.
std::vector<Dispatch> best_dispatches(const ProfileRun& run);

std::string crossovers_text(const Dispatch& dispatch);

// A sentence for each pair of `tiers` whose order back to back is the opposite of that behind a producer.
std::vector<std::string> rank_reversals(const ProfileRun& run, const std::string& stage,
                                        const std::vector<std::string>& tiers);

}  // namespace routerlab
