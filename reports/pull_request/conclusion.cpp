#include "reports/pull_request/conclusion.h"

#include <algorithm>
#include "core/support/names.h"
#include "reports/pages/profile/timing_text.h"
#include "reports/pages/sections.h"

namespace routerlab {
namespace {

struct Tally {
  std::vector<int64_t> sizes;
  std::vector<double> ratios;
};

std::string range_text(const std::vector<double>& ratios) {
  const auto [least, most] = std::ranges::minmax(ratios);
  if (ratio_text(least) == ratio_text(most)) return ratio_text(least) + "x";
  return fmt::format("{}x to {}x", ratio_text(least), ratio_text(most));
}

std::string speeds_text(const std::vector<const Contest*>& contests) {
  constexpr std::array outcomes = {"faster", "SLOWER", "no different", "without a verdict", "not run"};
  constexpr size_t no_verdict = 3, not_run = 4;
  std::array<Tally, outcomes.size()> tallies;
  int64_t cases = 0;
  for (const Contest* contest : contests) {
    for (const Bout& bout : bouts_of(*contest, contest->method)) {
      ++cases;
      if (bout.unverified) continue;
      size_t outcome = bout.candidate == nullptr ? not_run : no_verdict;
      if (bout.speedup && bout.speedup->verdict) outcome = static_cast<size_t>(*bout.speedup->verdict);
      Tally& tally = tallies.at(outcome);
      tally.sizes.push_back(bout.batch_size);
      if (bout.speedup && outcome != static_cast<size_t>(Speed::no_difference))
        tally.ratios.push_back(bout.speedup->ratio);
    }
  }
  std::vector<std::string> parts;
  for (size_t i = 0; i < tallies.size(); ++i) {
    const Tally& tally = tallies.at(i);
    if (tally.sizes.empty()) continue;
    const std::string where = contests.size() == 1 && contests.front()->stages.size() == 1
                                  ? "at M = " + format_number_list(tally.sizes)
                                  : fmt::format("in {} of {}", tally.sizes.size(), counted(cases, "case"));
    parts.push_back(fmt::format("{} {}{}", outcomes.at(i), where,
                                tally.ratios.empty() ? "" : fmt::format(" ({})", range_text(tally.ratios))));
  }
  return parts.empty() ? "not timed" : join(parts, "; ");
}

}  // namespace

std::string hardware_name(const Contest& contest) {
  const bool on_host = contest.method == Method::host_clock || contest.environment->gpu.empty();
  return on_host ? contest.environment->cpu : contest.environment->gpu;
}

Paragraph conclusion_of(const std::vector<const Contest*>& contests) {
  const Contest& first = *contests.front();
  if (first.candidate.standing == Standing::failed) {
    return {
        fmt::format("{} FAILED, so its times do not count. It failed {}", first.candidate.name, first.candidate.why),
        Tone::bad};
  }
  std::vector<std::string> machines, fixtures;
  std::set<int64_t> unverified;
  bool any_verified = false;
  int64_t in_doubt = 0;
  bool disturbed = false;
  for (const Contest* contest : contests) {
    add_once(machines, hardware_name(*contest));
    add_once(fixtures, contest->run->fixture.name);
    for (const Bout& bout : bouts_of(*contest, contest->method)) {
      any_verified |= bout.candidate != nullptr && !bout.unverified;
      if (bout.unverified) unverified.insert(bout.batch_size);
    }
    in_doubt += contest->candidate.standing == Standing::unverified ? 1 : 0;
    disturbed |= !contest->run->warnings.empty();
  }
  const auto few = [](const std::vector<std::string>& names, const char* noun) {
    return names.size() <= 2 ? join(names, " and ") : counted(std::ssize(names), noun);
  };
  const std::string gap = fmt::format(
      "is NOT VERIFIED{}{}",
      unverified.empty() ? "" : " at M = " + format_number_list({unverified.begin(), unverified.end()}),
      in_doubt == 0 || in_doubt == std::ssize(contests) ? ""
                                                        : fmt::format(" in {} of {} runs", in_doubt, contests.size()));
  const bool has_gap = !unverified.empty() || in_doubt > 0;
  if (has_gap && !any_verified)
    return {fmt::format("{} {}, so nothing is claimed for its speed.", first.candidate.name, gap), Tone::bad};
  const std::string standing =
      has_gap ? gap + ", so nothing is claimed there. It passes verification elsewhere" : "passes verification";
  return {fmt::format("{} {}. Against {}{}, for {} on {}, it is {}.{}", first.candidate.name, standing,
                      first.baseline.name, first.baseline.standing == Standing::failed ? " (which FAILED)" : "",
                      few(fixtures, "fixture"), few(machines, "machine"), speeds_text(contests),
                      disturbed ? " The timing has warnings." : "")};
}

}  // namespace routerlab
