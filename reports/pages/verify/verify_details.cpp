#include "reports/pages/verify/verify_details.h"

#include <algorithm>

#include "core/support/names.h"
#include "reports/pages/kernel_table.h"
#include "reports/pages/sections.h"
#include "reports/pages/verify/difference_tables.h"
#include "reports/pages/verify/fault_report.h"
#include "reports/pages/verify/invariance_report.h"

namespace routerlab {
namespace {

// That check passes a tier that varies, unless the tier must not.
std::string outcome_of(const TierResult& tier, const CheckResult& result) {
  const bool varies =
      result.check == checks::invariance && result.verdict == Verdict::pass && tier.batch_invariant == false;
  return varies ? "varies" : name_of(result.verdict);
}

void add_failures(Document& document, const VerifyRun& run) {
  std::vector<std::string> lines;
  for (const TierResult& tier : run.tiers) {
    for (const Failure& failure : tier.failures) {
      if (failure.check == checks::probes || failure.check == checks::races) continue;  // their own section has them
      const std::string where = failure.batch_size > 0 ? fmt::format(", M = {}", failure.batch_size) : "";
      lines.push_back(fmt::format("{}, {}{}: {}", tier.name, failure.check, where, failure.message));
    }
  }
  if (lines.empty()) return;
  document.heading(2, "Failures (the first few of each check)");
  document.list(std::move(lines));
}

void add_notes(Document& document, const VerifyRun& run) {
  Remarks notes;
  for (const TierResult& tier : run.tiers) {
    for (const std::string& note : tier.notes) notes.add(tier.name, note);
  }
  if (notes.lines().empty()) return;
  document.heading(2, "Notes");
  document.list(notes.lines());
}

Cell check_cell(const TierResult& tier, const Check& check) {
  const auto found = std::ranges::find(tier.checks, check, &CheckResult::check);
  if (found == tier.checks.end()) return {absent};
  Cell cell = verdict_cell(found->verdict);
  if (outcome_of(tier, *found) != cell.text) return {outcome_of(tier, *found), Tone::caution};
  if (found->faults > 0) cell.text += fmt::format(" ({})", with_commas(found->faults));
  return cell;
}

void add_checks(Document& document, const VerifyRun& run) {
  std::vector<Check> checks;
  Remarks details;
  for (const TierResult& tier : run.tiers) {
    const auto outcome = [](const CheckResult& result) { return std::pair(result.verdict, result.detail); };
    for (const auto& group : group_neighbours(tier.checks, outcome)) {
      std::vector<std::string> names;
      for (const CheckResult* result : group) {
        add_once(checks, result->check);
        names.push_back(result->check);
      }
      const CheckResult& first = *group.front();
      if (first.detail.empty()) continue;
      details.add(tier.name, fmt::format("{} ({}): {}", join(names, ", "), outcome_of(tier, first), first.detail));
    }
  }
  if (checks.empty()) return;
  const std::vector<Check> all = stage_of(run.stage).all_checks();
  std::ranges::stable_sort(checks, {}, [&](const Check& check) { return std::ranges::find(all, check); });
  Table table{{{"tier"}}};
  for (const Check& check : checks) table.columns.push_back({check});
  for (const TierResult& tier : run.tiers) {
    if (tier.checks.empty()) continue;
    std::vector<Cell> row = {{tier.name}};
    for (const Check& check : checks) row.push_back(check_cell(tier, check));
    table.rows.push_back(std::move(row));
  }
  document.heading(2, "Checks");
  document.table(std::move(table));
  document.list(details.lines());
}

void add_accuracy(Document& document, const VerifyRun& run) {
  const StageReport& report = report_of(run.stage);
  Table table{{{"tier"}}};
  add_figure_columns(table, run.stage, Place::accuracy);
  for (const TierResult& tier : run.tiers) {
    if (report.has_errors(tier.details) && !errors_mislead(tier))
      add_figure_cells(table.rows.emplace_back(1, Cell{tier.name}), run.stage, Place::accuracy, {tier.details});
  }
  if (table.rows.empty()) return;
  document.heading(2, "Largest errors against FP64");
  document.table(std::move(table));
  document.paragraph(report.wording().accuracy_legend);
}

void add_late_loads(Document& document, const VerifyRun& run) {
  Table table{{{"tier"}}};
  table.add_numbers({"M", "modules loaded", "files compiled", "cost (ms)"});
  for (const TierResult& tier : run.tiers) {
    for (const LateLoad& load : tier.late_loads) {
      table.rows.push_back({{tier.name},
                            {std::to_string(load.batch_size)},
                            {std::to_string(load.modules_loaded)},
                            {std::to_string(load.files_compiled)},
                            {fmt::format("{:.1f}", load.cost_ms)}});
    }
  }
  if (table.rows.empty()) return;
  document.heading(2, "Compiled or loaded after the warm-up");
  document.table(std::move(table));
}

}  // namespace

void add_kernels(Document& document, const VerifyRun& run) {
  Table table = empty_kernel_table();
  for (const TierResult& tier : run.tiers) {
    std::vector<KernelsAt> calls;
    for (const CaseResult& result : tier.cases) {
      if (result.kernels) calls.push_back({result.batch_size, *result.kernels});
    }
    add_kernel_rows(table, tier.name, calls);
  }
  if (table.rows.empty()) return;
  document.heading(2, "Which kernels ran");
  document.table(std::move(table));
}

void add_details(Document& document, const VerifyRun& run) {
  add_reasons(document, {run.tiers.begin(), run.tiers.end()});
  add_faults(document, run);
  add_failures(document, run);
  add_probes(document, run);
  add_notes(document, run);
  add_checks(document, run);
  add_accuracy(document, run);
  document.append(report_of(run.stage).verify_sections(run).details);
  add_batch_differences(document, run);
  add_invariance_audit(document, run);
  add_declined_cases(document, run);
  add_tier_pairs(document, run);
  if (!run.fixture.hash.empty()) add_kernels(document, run);
  add_late_loads(document, run);
}

}  // namespace routerlab
