#include "reports/pages/profile/crossovers.h"

#include <algorithm>
#include "core/results/statistics.h"
#include "core/support/names.h"
#include "reports/pages/profile/timing_text.h"
#include "reports/pages/sections.h"

namespace routerlab {
namespace {

std::optional<Speed> verdict_on(const Timing& timing, const Timing& than) {
  const std::optional<Speedup> speedup = speedup_over(than, timing);
  return speedup ? speedup->verdict : std::nullopt;
}

struct Rung {
  int64_t size;
  std::vector<const Timing*> timings;  // the quickest first

  const Timing* of(const std::string& tier) const {
    const auto found = std::ranges::find(timings, tier, &Timing::tier);
    return found == timings.end() ? nullptr : *found;
  }
  bool keeps(const std::string& tier) const {
    return of(tier) != nullptr && verdict_on(*of(tier), *timings.front()) != Speed::slower;
  }
  bool has_verdicts() const {
    return std::all_of(timings.begin() + 1, timings.end(),
                       [&](const Timing* one) { return verdict_on(*one, *timings.front()).has_value(); });
  }
};

std::vector<Rung> rungs_of(const ProfileRun& run, const std::string& stage, Method method,
                           const std::vector<std::string>& tiers) {
  std::map<int64_t, std::vector<const Timing*>> by_size;
  for (const Timing* timing : timings_of(run, stage, method)) {
    if (std::ranges::count(tiers, timing->tier) > 0) by_size[timing->batch_size].push_back(timing);
  }
  std::vector<Rung> rungs;
  for (auto& [size, timings] : by_size) {
    std::ranges::stable_sort(timings, {}, &Timing::median_us);
    rungs.push_back({size, std::move(timings)});
  }
  return rungs;
}

Crossover crossover_between(const std::string& from, const std::string& to, const Rung& last, const Rung& next) {
  Crossover crossover{from, to, last.size, next.size};
  if (last.of(to) == nullptr || next.of(from) == nullptr) return crossover;
  const double lead = last.of(to)->median_us - last.of(from)->median_us;
  const double lag = next.of(from)->median_us - next.of(to)->median_us;
  if (lead > 0 && lag > 0) crossover.estimate = std::lerp<double>(last.size, next.size, lead / (lead + lag));
  return crossover;
}

}  // namespace

std::optional<Dispatch> best_dispatch(const ProfileRun& run, const std::string& stage, Method method,
                                      const std::vector<std::string>& tiers) {
  std::vector<std::string> plain = tiers;
  // A dispatch or a pair cannot be a piece of another.
  std::erase_if(plain, [](const std::string& name) { return name.find_first_of("@+") != std::string::npos; });
  for (const RegisteredTier& tier : stage_of(stage).tiers) {
    if (!tier.alias_of.empty()) std::erase(plain, tier.name);
  }
  const std::vector<Rung> rungs = rungs_of(run, stage, method, plain);
  if (std::ranges::all_of(rungs, [](const Rung& rung) { return rung.timings.size() < 2; })) return std::nullopt;
  if (!std::ranges::all_of(rungs, &Rung::has_verdicts)) return std::nullopt;
  Dispatch dispatch{stage, method};
  std::string previous;
  for (size_t first = 0, end = 0; first < rungs.size(); first = end) {
    std::string chosen = rungs[first].timings.front()->tier;
    end = first + 1;
    for (const Timing* timing : rungs[first].timings) {
      size_t reach = first;
      while (reach < rungs.size() && rungs[reach].keeps(timing->tier)) ++reach;
      if (reach > end) std::tie(end, chosen) = std::pair(reach, timing->tier);
    }
    if (first > 0) dispatch.crossovers.push_back(crossover_between(previous, chosen, rungs[first - 1], rungs[first]));
    dispatch.tiers += chosen;
    if (end < rungs.size())
      dispatch.tiers += fmt::format("@{}-{}/", first == 0 ? 1 : rungs[first - 1].size + 1, rungs[end - 1].size);
    previous = chosen;
  }
  return dispatch;
}

std::vector<Dispatch> best_dispatches(const ProfileRun& run) {
  std::vector<Dispatch> dispatches;
  for (const Method method : leading_methods(run)) {
    for (const std::string& stage : stages_of(run)) {
      if (auto dispatch = best_dispatch(run, stage, method, tiers_of(run, stage, method)))
        dispatches.push_back(std::move(*dispatch));
    }
  }
  return dispatches;
}

std::string crossovers_text(const Dispatch& dispatch) {
  std::vector<std::string> parts;
  for (const Crossover& crossover : dispatch.crossovers) {
    const bool tells = crossover.estimate && crossover.next_size - crossover.last_size > 2;
    parts.push_back(fmt::format("{} gives way to {} between M = {} and {}{}", crossover.from, crossover.to,
                                crossover.last_size, crossover.next_size,
                                tells ? fmt::format(" (near {:.0f})", *crossover.estimate) : ""));
  }
  return parts.empty() ? fmt::format("no tier beats {} at any size that was timed", dispatch.tiers) : join(parts, "; ");
}

std::vector<std::string> rank_reversals(const ProfileRun& run, const std::string& stage,
                                        const std::vector<std::string>& tiers) {
  const std::vector<Rung> back_to_back = rungs_of(run, stage, Method::back_to_back, tiers);
  const auto surely_slower = [](const Timing* timing, const Timing* than) {
    return timing != nullptr && than != nullptr && verdict_on(*timing, *than) == Speed::slower;
  };
  std::map<std::pair<std::string, std::string>, std::vector<int64_t>> sizes_by_pair;
  for (const Rung& behind : rungs_of(run, stage, Method::behind_producer, tiers)) {
    const auto other = std::ranges::find(back_to_back, behind.size, &Rung::size);
    if (other == back_to_back.end()) continue;
    for (const Timing* winner : behind.timings) {
      for (const Timing* loser : behind.timings) {
        if (surely_slower(loser, winner) && surely_slower(other->of(winner->tier), other->of(loser->tier)))
          sizes_by_pair[{winner->tier, loser->tier}].push_back(behind.size);
      }
    }
  }
  std::vector<std::string> sentences;
  for (const auto& [pair, sizes] : sizes_by_pair) {
    sentences.push_back(fmt::format("Stage {}, M = {}: {} beats {} behind a producer, but loses to it back to back.",
                                    stage, batch_sizes_text(sizes), pair.first, pair.second));
  }
  return sentences;
}

}  // namespace routerlab
