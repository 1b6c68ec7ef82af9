#include "reports/pull_request/full_results.h"

#include <algorithm>

#include "core/support/names.h"
#include "reports/pages/fixture_report.h"
#include "reports/pages/profile/crossovers.h"
#include "reports/pages/profile/timing_text.h"
#include "reports/pages/sections.h"
#include "reports/pages/verify/verdict_summary.h"
#include "reports/print/printable.h"
#include "reports/pull_request/checks_table.h"
#include "reports/pull_request/remarks.h"
#include "reports/pull_request/speeds.h"

namespace routerlab {
namespace {

constexpr size_t most_folded_rows = 128;

std::vector<const Side*> sides_of(const Contest& contest) {
  std::vector<const Side*> sides = {&contest.baseline, &contest.candidate};
  for (const Side& peer : contest.peers) sides.push_back(&peer);
  return sides;
}

void add_title(Document& document, const Contest& contest) {
  document.heading(3, fmt::format("{} against {}: {} on {}", contest.candidate.label, contest.baseline.label,
                                  contest.run->fixture.name, hardware_name(contest)));
}

void add_times(Document& document, const Contest& contest, const std::string& stage, Method method) {
  const std::vector<Bout> bouts = bouts_of(contest, stage, method);
  if (bouts.empty()) return;
  std::vector<const Side*> sides = sides_of(contest);
  sides.erase(std::remove_if(sides.begin() + 2, sides.end(),
                             [](const Side* peer) { return peer->standing == Standing::failed; }),
              sides.end());
  const bool has_verdicts = method != Method::span;
  Table table;
  table.add_numbers({"tokens"});
  for (const Side* side : sides) table.add_numbers({side->label + " (µs)"});
  if (has_verdicts) table.add_numbers({"speed-up over " + contest.baseline.label, "99.5% interval"});
  const size_t step = (bouts.size() - 1) / most_folded_rows + 1;
  for (size_t i = 0; i < bouts.size(); i += step) {
    const Bout& bout = bouts[i];
    std::vector<Cell>& row = table.rows.emplace_back(std::vector<Cell>{{std::to_string(bout.batch_size)}});
    for (const Side* side : sides) {
      const Timing* timing = contest.run->find(side->name, stage, method, bout.batch_size);
      row.push_back({timing != nullptr ? median_and_spread(*timing) : absent});
    }
    if (!has_verdicts) continue;
    row.push_back(speedup_cell(contest, bout, bout.speedup));
    row.push_back({interval_text(bout.speedup ? bout.speedup->interval : std::nullopt)});
  }
  document.paragraph(fmt::format("Stage {}, {}{}. {}{}", stage, method_text(method),
                                 method == Method::host_clock ? "" : ", " + conditions_text(*contest.run),
                                 method_meaning(method),
                                 step > 1 ? fmt::format(" One batch size in {} is shown.", step) : ""));
  document.table(std::move(table));
}

void add_choice(Document& document, const Contest& contest, const std::string& stage) {
  if (contest.candidate.standing != Standing::verified || contest.baseline.standing == Standing::failed) return;
  if (std::ranges::any_of(bouts_of(contest, stage, contest.method), &Bout::unverified)) return;
  const std::vector<std::string> both = {contest.baseline.name, contest.candidate.name};
  const std::optional<Dispatch> dispatch = best_dispatch(*contest.run, stage, contest.method, both);
  if (dispatch && !dispatch->crossovers.empty()) {
    document.paragraph(fmt::format("Crossover: {}. As a dispatch:", crossovers_text(*dispatch)));
    document.code(dispatch->tiers);
  }
  for (const std::string& reversal : rank_reversals(*contest.run, stage, both))
    document.paragraph(reversal, Tone::caution);
}

std::vector<const Timing*> timings_of_both(const Contest& contest, Method method) {
  std::vector<const Timing*> timings;
  for (const auto side : {&Bout::baseline, &Bout::candidate}) {
    for (const Bout& bout : bouts_of(contest, method)) {
      if (bout.*side != nullptr) timings.push_back(bout.*side);
    }
  }
  return timings;
}

// For a table whose first column is tier_and_step.
Table labelled(Table table, const Contest& contest) {
  for (std::vector<Cell>& row : table.rows) {
    std::string& text = row.front().text;
    for (const Side* side : {&contest.baseline, &contest.candidate}) {
      if (text != side->name && !text.starts_with(side->name + " (")) continue;
      text.replace(0, side->name.size(), side->label);
      break;
    }
  }
  return table;
}

// Only where the error changes with the batch size. Otherwise the table of checks has said it all.
Table errors_table(const Contest& contest) {
  const TierResult *baseline = contest.baseline.checked.tier, *candidate = contest.candidate.checked.tier;
  if (baseline == nullptr || candidate == nullptr || contest.stages.empty()) return {};
  const std::string& stage = contest.stages.front();
  const std::optional<Figure> error =
      report_of(stage).case_error(step_in(stage), {baseline->details, candidate->details});
  if (!error) return {};
  Table table{{{fmt::format("largest {} error, by tokens", error->title)}},
              {{{contest.baseline.label}}, {{contest.candidate.label}}}};
  std::vector<std::string> last;
  for (const Bout& bout : bouts_of(contest, stage, contest.method)) {
    std::vector<std::string> errors;
    for (const TierResult* tier : {baseline, candidate}) {
      const auto found = std::ranges::find(tier->cases, bout.batch_size, &CaseResult::batch_size);
      errors.push_back(found == tier->cases.end() ? absent : error->cell({found->details}).text);
    }
    if (std::exchange(last, errors) == errors) continue;
    table.add_numbers({fmt::format("from {}", bout.batch_size)});
    for (size_t side = 0; side < errors.size(); ++side) table.rows[side].push_back({errors[side]});
  }
  return table.columns.size() > 2 ? table : Table{};
}

std::vector<std::string> facts_of(const Contest& contest) {
  std::vector<std::string> facts = run_facts(*contest.run);
  for (const Side* side : sides_of(contest)) {
    const auto& registered = stage_of(contest.run->stage).tiers;
    const auto known = std::ranges::find(registered, side->name, &RegisteredTier::name);
    // A description may lean on the one before it in the list of tiers.
    const bool describes = known != registered.end() && !known->description.starts_with("the same");
    if (side->label == side->name && !describes) continue;
    facts.push_back(fmt::format("{}{}{}", side->label, side->label == side->name ? "" : " is the tier " + side->name,
                                describes ? ": " + known->description : ""));
  }
  const auto [run, tier] = contest.candidate.checked;
  if (run == nullptr) return facts;
  const FixtureSummary& checked = run->fixture;
  std::vector<std::string> made, skipped;
  for (const CheckResult& check : tier->checks)
    (check.verdict == Verdict::skipped ? skipped : made).push_back(check.check);
  facts.push_back(
      fmt::format("Verified on {} of {}", counted(run->tokens, "token"),
                  checked.hash == contest.run->fixture.hash
                      ? "that fixture"
                      : fmt::format("{}, {}, hash {}", checked.name, origin_text(checked.origin), checked.hash)));
  for (const std::string& fact : lacking_from(facts, report_of(run->stage).facts(checked, run->details)))
    facts.push_back("When verified: " + fact);
  facts.push_back(fmt::format("Checks of {}: {}{}", contest.candidate.label, join(made, ", "),
                              skipped.empty() ? "" : ". Skipped: " + join(skipped, ", ")));
  const auto dispatch = std::ranges::find(tier->checks, checks::dispatch, &CheckResult::check);
  if (dispatch != tier->checks.end()) facts.push_back("Expected kernels: " + dispatch->detail);
  std::vector<std::string> probes;
  for (const ProbeResult& probe : tier->probes)
    probes.push_back(probe.name + (probe.verdict == Verdict::pass ? "" : fmt::format(" ({})", name_of(probe.verdict))));
  if (!probes.empty()) facts.push_back("Edge cases and races: " + join(probes, ", "));
  return facts;
}

}  // namespace

void add_all_times(Document& document, const Contest& contest, bool details) {
  add_title(document, contest);
  if (contest.stages.empty()) document.paragraph("The two were not timed side by side.", Tone::caution);
  for (const std::string& stage : contest.stages) {
    add_times(document, contest, stage, contest.method);
    add_choice(document, contest, stage);
  }
  if (!details) return;
  for (const std::string& stage : stages_of(*contest.run)) {
    for (const Method method : methods_by_preference) {
      if (std::ranges::count(contest.stages, stage) == 0 || method != contest.method)
        add_times(document, contest, stage, method);
    }
  }
  const Table kernels = kernel_times_table(timings_of_both(contest, Method::span));
  if (!kernels.rows.empty()) document.paragraph("The kernels of a call, for M tokens. Under PDL their times overlap.");
  document.table(labelled(kernels, contest));
  if (contest.method != Method::host_clock) document.list(gpu_timing_facts(*contest.run));
  document.table(labelled(limits_table(timings_of_both(contest, contest.method)), contest));
}

void add_all_checks(Document& document, const Contest& contest, bool with_table) {
  add_title(document, contest);
  document.list(facts_of(contest));
  if (with_table) document.table(checks_table({&contest}, true, SIZE_MAX));
  document.table(errors_table(contest));
  std::vector<std::string> lines = agreement_of(contest);
  for (const Side* side : sides_of(contest)) {
    if (side->standing == Standing::failed) lines.push_back(fmt::format("{} FAILED {}", side->label, side->why));
    std::ranges::copy(limits_of(*side), std::back_inserter(lines));
  }
  Remarks others;
  for (const ProfiledTier& tier : contest.run->tiers) {
    const std::vector<const Side*> sides = sides_of(contest);
    const bool is_side = std::ranges::count(sides, tier.name, &Side::name) > 0;
    if (!is_side && !tier.details.number(peer_key)) continue;
    if (tier.verdict != Verdict::pass && !has_failed(tier)) others.add(tier.name, first_and_last_line(tier.reason));
    for (const std::string& note : tier.notes) others.add(tier.name, note);
  }
  std::ranges::copy(others.lines(), std::back_inserter(lines));
  for (std::string& line : lines) line = clipped_line(line, 1000);
  document.list(std::move(lines));
  if (const TierResult* failed = contest.candidate.failure.tier) {
    Document summary;
    add_failure_summaries(summary, {.tiers = {*failed}});
    summary.blocks.erase(summary.blocks.begin());  // its heading would end the fold
    document.append(summary);
  }
}

}  // namespace routerlab
