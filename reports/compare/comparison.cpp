#include "reports/compare/comparison.h"

#include <algorithm>

#include "core/support/text.h"
#include "reports/pages/fixture_report.h"

namespace routerlab {

void TierComparison::add_change(ChangeKind kind, int64_t batch_size, const std::string& message) {
  auto found = std::ranges::find_if(
      changes, [&](const Change& change) { return change.kind == kind && change.message == message; });
  if (found == changes.end()) found = changes.insert(changes.end(), {kind, {}, message});
  if (batch_size != no_batch_size) found->batch_sizes.insert(batch_size);
}

void TierComparison::add_note(const std::string& note) {
  if (std::ranges::find(notes, note) == notes.end()) notes.push_back(note);
}

bool TierComparison::regressed() const {
  return verdict_worsened || std::ranges::any_of(changes, [](const Change& change) {
           return change.kind == ChangeKind::missing || change.kind == ChangeKind::stopped ||
                  change.kind == ChangeKind::slower || change.kind == ChangeKind::less_accurate;
         });
}

bool regressed(const Comparison& comparison) {
  const auto has_regressions = [](const RunComparison& run) {
    return std::ranges::any_of(run.tiers, &TierComparison::regressed);
  };
  return !comparison.missing_runs.empty() || std::ranges::any_of(comparison.runs, has_regressions);
}

bool counts_against(const TierComparison& tier, const RegressionLimits& limits) {
  return limits.regressions_only ? tier.regressed() : !tier.changes.empty();
}

std::string change_text(const Change& change) {
  if (change.batch_sizes.empty()) return change.message;
  return fmt::format("M = {}: {}", format_number_list({change.batch_sizes.begin(), change.batch_sizes.end()}),
                     change.message);
}

bool changed(const Comparison& comparison) {
  const auto has_changes = [](const RunComparison& run) {
    return std::ranges::any_of(run.tiers, [](const TierComparison& tier) { return !tier.changes.empty(); });
  };
  return !comparison.missing_runs.empty() || std::ranges::any_of(comparison.runs, has_changes);
}

void require_common_ground(const Comparison& comparison) {
  std::vector<std::string> causes;
  for (const RunComparison& run : comparison.runs) {
    for (const TierComparison& tier : run.tiers) {
      if (tier.compared() || std::ranges::count(tier.changes, ChangeKind::stopped, &Change::kind) > 0) return;
      std::vector<std::string> remarks = tier.notes;
      for (const Change& change : tier.changes) remarks.push_back(change.message);
      causes.push_back(fmt::format("\n  {}: {}", tier.before.empty() ? tier.after : tier.before, join(remarks, "; ")));
    }
  }
  throw bad_input(
      "the two runs have nothing in common to compare. Give both the same --tiers, --batch-sizes and --methods{}",
      join(causes, ""));
}

std::vector<TierComparison> pair_tiers(const std::vector<std::string>& before, const std::vector<std::string>& after) {
  std::vector<TierComparison> tiers;
  std::vector<std::string> new_names = after;
  for (const std::string& name : before) tiers.push_back({name, std::erase(new_names, name) > 0 ? name : ""});
  if (new_names.size() == 1 && std::ranges::count(tiers, "", &TierComparison::after) == 1) {
    TierComparison& tier = *std::ranges::find(tiers, "", &TierComparison::after);
    tier.after = new_names.front();
    tier.add_note("paired because each is the only tier on its side without a namesake");
    return tiers;
  }
  for (const std::string& name : new_names) {
    tiers.push_back({"", name});
    tiers.back().add_note("new, so there is nothing to compare it with");
  }
  return tiers;
}

Error different_fixtures(const FixtureSummary& before, const FixtureSummary& after) {
  const auto describe = [](const FixtureSummary& fixture) {
    if (fixture.hash.empty()) return std::string("a trace");
    return fmt::format("{}, {}, hash {}", fixture_label(fixture), counted(fixture.tokens, "token"), fixture.hash);
  };
  return bad_input(
      "the two runs used different fixtures. Give both the same fixture, --tokens and --seed\n  before: {}\n  after:  "
      "{}",
      describe(before), describe(after));
}

}  // namespace routerlab
