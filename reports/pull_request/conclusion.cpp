#include "reports/pull_request/conclusion.h"

#include <algorithm>

#include "core/support/names.h"
#include "reports/pages/profile/timing_text.h"
#include "reports/pages/sections.h"
#include "reports/print/printable.h"

namespace routerlab {
namespace {

constexpr size_t most_sizes_named = 4;

// Of one candidate and one baseline.
struct Record {
  std::vector<const Contest*> contests;
  std::vector<Bout> bouts;

  const Contest& first() const { return *contests.front(); }

  std::string where(const std::vector<int64_t>& sizes) const {
    const bool is_one_table = contests.size() == 1 && first().stages.size() == 1;
    if (sizes.size() == bouts.size() && sizes.size() > 1)
      return is_one_table ? "at every batch size timed" : "in every case";
    if (!is_one_table) return fmt::format("in {} of {}", sizes.size(), counted(std::ssize(bouts), "case"));
    if (sizes.size() > most_sizes_named) return fmt::format("at {} of {} batch sizes", sizes.size(), bouts.size());
    std::vector<std::string> numbers(sizes.size());
    std::ranges::transform(sizes, numbers.begin(), [](int64_t size) { return std::to_string(size); });
    return fmt::format("at {} token{}", few_text(numbers, most_sizes_named, ""), sizes.back() == 1 ? "" : "s");
  }
};

struct Tally {
  const char* words;
  std::vector<int64_t> sizes;
  std::vector<double> ratios;
};

// The commonest outcome comes first.
std::string speeds_text(const Record& record, bool over_peers) {
  std::array<Tally, 5> tallies = {
      {{"faster"}, {"slower"}, {"not measurably different"}, {"without a verdict"}, {"not run"}}};
  constexpr size_t no_verdict = 3, not_run = 4;
  for (const Bout& bout : record.bouts) {
    if (bout.unverified || (over_peers && bout.peer == nullptr)) continue;
    const std::optional<Speedup>& speedup = over_peers ? bout.speedup_over_peer : bout.speedup;
    size_t outcome = bout.candidate == nullptr ? not_run : no_verdict;
    if (speedup && speedup->verdict) outcome = static_cast<size_t>(*speedup->verdict);
    tallies.at(outcome).sizes.push_back(bout.batch_size);
    if (speedup && speedup->verdict != Speed::no_difference) tallies.at(outcome).ratios.push_back(speedup->ratio);
  }
  std::ranges::stable_sort(tallies, std::greater(), [](const Tally& tally) { return tally.sizes.size(); });
  std::vector<std::string> parts;
  for (const Tally& tally : tallies) {
    if (tally.sizes.empty()) continue;
    parts.push_back(fmt::format("{} {}{}", tally.words, record.where(tally.sizes),
                                tally.ratios.empty() ? "" : fmt::format(" ({})", ratios_text(tally.ratios))));
  }
  return parts.empty() ? "not timed" : few_text(parts, parts.size(), "");
}

std::string peers_clause(const Record& record) {
  std::vector<std::string> peers;
  for (const Bout& bout : record.bouts) {
    if (bout.speedup_over_peer) add_once(peers, bout.peer->label);
  }
  if (peers.empty()) return {};
  return fmt::format("; against {} beats {}, it is {}",
                     peers.size() == 1 ? peers.front() + ", which" : "the quickest installed alternative, where one",
                     record.first().baseline.label, speeds_text(record, true));
}

Paragraph conclusion_of(const Record& record) {
  const Side &candidate = record.first().candidate, &baseline = record.first().baseline;
  if (candidate.standing == Standing::failed) {
    return {
        fmt::format("No speed-up is claimed, because {} FAILED {}", candidate.label, clipped_line(candidate.why, 400)),
        Tone::bad};
  }
  std::vector<std::string> machines, models;
  bool warned = false, any_verified = false;
  for (const Contest* contest : record.contests) {
    add_once(machines, hardware_name(*contest));
    add_once(models, model_text(contest->run->fixture));
    warned |= !contest->run->warnings.empty();
    any_verified |= contest->stages.empty() && contest->candidate.standing == Standing::verified;
  }
  std::vector<int64_t> unverified;
  for (const Bout& bout : record.bouts) {
    any_verified |= bout.candidate != nullptr && !bout.unverified;
    if (bout.unverified) unverified.push_back(bout.batch_size);
  }
  if (!any_verified) return {candidate.label + " is NOT VERIFIED, so no speed-up is claimed.", Tone::bad};
  const std::string standing =
      unverified.empty()
          ? "passes verification, and"
          : fmt::format("is NOT VERIFIED {}, so nothing is claimed there; elsewhere,", record.where(unverified));
  return {fmt::format("{} {} against {}{} for {} on {} it is {}{}{}.", candidate.label, standing, baseline.label,
                      baseline.standing == Standing::failed ? " (which FAILED)" : "", few_text(models, 2, "model"),
                      few_text(machines, 2, "machine"), speeds_text(record, false), peers_clause(record),
                      warned ? ", subject to a warning below" : "")};
}

}  // namespace

std::vector<Paragraph> conclusions_of(const std::vector<Contest>& contests) {
  std::vector<Record> all;
  for (const Contest& contest : contests) {
    const auto known = std::ranges::find_if(all, [&](const Record& one) {
      return one.first().candidate.name == contest.candidate.name &&
             one.first().baseline.name == contest.baseline.name && one.first().run->stage == contest.run->stage;
    });
    Record& record = known == all.end() ? all.emplace_back() : *known;
    record.contests.push_back(&contest);
    std::ranges::copy(bouts_of(contest, contest.method), std::back_inserter(record.bouts));
  }
  std::ranges::stable_sort(all, std::greater(), [](const Record& one) { return one.first().candidate.standing; });
  std::vector<Paragraph> sentences(all.size());
  std::ranges::transform(all, sentences.begin(), conclusion_of);
  return sentences;
}

std::string few_text(std::vector<std::string> names, size_t most, const char* noun) {
  if (names.size() > most) return counted(std::ssize(names), noun);
  if (names.size() < 2) return join(names, "");
  const std::string last = names.back();
  names.pop_back();
  return fmt::format("{} and {}", join(names, ", "), last);
}

std::string model_text(const FixtureSummary& fixture) {
  const std::string& name = fixture.model.empty() ? fixture.name : fixture.model;
  if (name == "custom-shape") return "a synthetic shape";
  return (fixture.origin == Origin::synthetic ? "synthetic " : "") + name.substr(name.rfind('/') + 1);
}

std::string ratios_text(const std::vector<double>& ratios) {
  const auto [least, most] = std::ranges::minmax(ratios);
  if (ratio_text(least) == ratio_text(most)) return ratio_text(least) + "x";
  return fmt::format("{}x to {}x", ratio_text(least), ratio_text(most));
}

}  // namespace routerlab
