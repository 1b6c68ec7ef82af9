#include "reports/pages/verify/verdict_summary.h"

#include <algorithm>

#include "core/support/names.h"
#include "reports/pages/sections.h"
#include "reports/pages/verify/fault_report.h"

namespace routerlab {
namespace {

bool has_run(const TierResult& tier) { return tier.cases_run > 0 || has_failed(tier); }

Cell invariance_cell(const TierResult& tier) {
  if (!tier.batch_invariant) return {absent};
  if (*tier.batch_invariant) return {"yes"};
  return {"no", tier.declares_invariant ? Tone::bad : Tone::caution};
}

// What a pass does not cover.
void add_limits(Remarks& remarks, const TierResult& tier) {
  std::vector<int64_t> declined;
  for (const CaseResult& one : tier.cases) {
    if (one.verdict == Verdict::unsupported) declined.push_back(one.batch_size);
  }
  if (!declined.empty()) remarks.add(tier.name, "declined M = " + batch_sizes_text(declined));
  for (const Exemption exemption : {Exemption::precondition, Exemption::waived}) {
    std::vector<std::string> names;
    for (const ProbeResult& probe : tier.probes) {
      if (probe.exemption == exemption) names.push_back(probe.name);
    }
    if (names.empty()) continue;
    remarks.add(tier.name,
                fmt::format("probes {}: {}",
                            exemption == Exemption::waived ? "waived" : "ruled out by a precondition of the tier",
                            join(names, ", ")));
  }
}

std::string example_of(const TierResult& tier) {
  const std::string found_by = tier.faults.empty() ? "" : tier.faults.front().found_by;
  const auto probe = std::ranges::find(tier.probes, found_by, &ProbeResult::name);
  if (probe != tier.probes.end()) {
    return fmt::format("in the {} probe{}, {}", probe->name,
                       probe->baseline_fails_too ? ", which the baseline fails too" : "",
                       first_and_last_line(probe->detail));
  }
  if (tier.failures.empty()) return {};
  const auto own = std::ranges::find(tier.failures, found_by, &Failure::check);
  const Failure& failure = own == tier.failures.end() ? tier.failures.front() : *own;
  return (failure.batch_size > 0 ? fmt::format("at M = {}, ", failure.batch_size) : "") + failure.message;
}

// Faults after the first, each kind once.
std::string others_text(const TierResult& tier) {
  std::vector<std::string> others;
  for (auto fault = tier.faults.begin(); fault != tier.faults.end(); ++fault) {
    if (fault != tier.faults.begin() && std::ranges::find(tier.faults, fault->kind, &Fault::kind) == fault)
      others.push_back(fmt::format("{}, found by {}", name_of(fault->kind), fault->found_by));
  }
  return join(others, "; ");
}

void add_failure_summary(Document& document, const TierResult& tier) {
  const Fault fault = tier.faults.empty() ? Fault{} : tier.faults.front();
  document.heading(2, fmt::format("{} {}{}", tier.name, tier.verdict == Verdict::crashed ? "CRASHED" : "FAILED",
                                  fault.kind == FaultKind::unknown ? "" : ": " + name_of(fault.kind)));
  const std::vector<std::string> reason = split(trimmed(tier.reason), '\n');
  const auto hint = std::ranges::find_if(tier.notes, is_declaration_hint);
  std::vector<std::string> lines;
  const auto add = [&](const char* label, const std::string& text) {
    if (!text.empty()) lines.push_back(label + text);
  };
  add("Likely cause: ", fault.diagnosis);
  add("", hint == tier.notes.end() ? "" : *hint);
  add("What: ", reason.empty() ? "" : reason.front());
  add("Where: ", fault.where);
  const std::string example = example_of(tier);
  if (tier.verdict != Verdict::crashed || fault.kind != FaultKind::unknown) add("Example: ", example);
  add("Also: ", others_text(tier));
  document.list(std::move(lines));
  constexpr int64_t most_traceback_lines = 8;
  if (reason.size() > 1)
    document.code(join({reason.end() - std::min(most_traceback_lines, std::ssize(reason) - 1), reason.end()}, "\n"));
  if (!fault.replay.empty()) document.code(replay_text(fault));
}

}  // namespace

void add_verdict_table(Document& document, const VerifyRun& run) {
  Table table{{{"tier", Content::prose},  // a long name must not split the table
               {"verdict"},
               {"stage"},
               {"probes\npassed", Content::numbers}}};
  add_figure_columns(table, run.stage, Place::summary);
  const bool per_token = stage_of(run.stage).per_token;
  if (per_token) table.columns.push_back({"batch\ninvariant"});
  for (const TierResult& tier : run.tiers) {
    if (!has_run(tier)) continue;
    const auto passed = std::ranges::count(tier.probes, Verdict::pass, &ProbeResult::verdict);
    std::vector<Cell> row = {
        {tier.name},
        verdict_cell(tier.verdict),
        {tier.stage},
        {tier.probes.empty() || has_failed(tier) ? absent : fmt::format("{} of {}", passed, tier.probes.size())}};
    add_figure_cells(row, run.stage, Place::summary, telling_errors(tier));
    if (per_token) row.push_back(invariance_cell(tier));
    table.rows.push_back(std::move(row));
  }
  document.table(std::move(table));
}

std::vector<std::string> declaration_costs(const TierResult& tier) {
  std::vector<std::string> lines;
  if (tier.verdict != Verdict::pass) return lines;
  if (!tier.relies_on.empty()) {
    lines.push_back(fmt::format("passes as declared ({}): {}", join(tier.relies_on, ", "),
                                report_of(tier.stage).cost_text(tier.details)));
  }
  if (!tier.probe_cost.empty()) lines.push_back(tier.probe_cost);
  return lines;
}

void add_remarks(Document& document, const std::vector<const VerifyRun*>& runs) {
  Remarks remarks;
  std::vector<std::string> names, costed;
  std::vector<TierOutcome> not_run;
  for (const VerifyRun* run : runs) {
    for (const TierResult& tier : run->tiers) {
      add_once(names, tier.name);
      if (!has_run(tier)) {
        not_run.push_back(static_cast<const TierOutcome&>(tier));
        continue;
      }
      if (tier.verdict == Verdict::skipped) remarks.add(tier.name, "skipped: " + tier.reason);
      // Of many runs, the first stands for the others.
      const std::vector<std::string> costs = declaration_costs(tier);
      if (!costs.empty() && std::ranges::count(costed, tier.name) == 0) {
        costed.push_back(tier.name);
        for (const std::string& cost : costs)
          remarks.add(tier.name, runs.size() > 1 ? fmt::format("on {}, {}", run->fixture.name, cost) : cost);
      }
      for (const Finding& finding : tier.findings) remarks.add(tier.name, finding_text(finding));
      add_limits(remarks, tier);
      for (const std::string& note : tier.notes) {
        if (!is_declaration_hint(note)) remarks.add(tier.name, note);
      }
    }
  }
  std::vector<std::string> lines = remarks.lines(names.size() > 1);
  if (!not_run.empty() && runs.size() == 1) lines.push_back(not_run_line(not_run));
  document.list(std::move(lines));
}

void add_failure_summaries(Document& document, const VerifyRun& run) {
  for (const TierResult& tier : run.tiers) {
    if (has_failed(tier)) add_failure_summary(document, tier);
  }
}

}  // namespace routerlab
