#include "reports/compare/comparison_report.h"

#include <algorithm>
#include "core/support/names.h"
#include "reports/pages/fixture_report.h"
#include "reports/pages/profile/timing_text.h"
#include "reports/pages/sections.h"

namespace routerlab {
namespace {

constexpr size_t most_changes_of_a_kind = 5;

std::string tier_label(const TierComparison& tier) {
  if (tier.before.empty() || tier.before == tier.after) return tier.after;
  return tier.after.empty() ? tier.before : fmt::format("{} vs {}", tier.before, tier.after);
}

bool has_change(const TierComparison& tier, ChangeKind kind) {
  return std::ranges::count(tier.changes, kind, &Change::kind) > 0;
}

Cell aspect_cell(const std::set<int64_t>& compared, bool differs) {
  if (differs) return {"differ", Tone::bad};
  if (compared.empty()) return {"not compared", Tone::caution};
  return {compared.contains(no_batch_size) ? "same" : "same at " + counted(std::ssize(compared), "batch size")};
}

std::vector<Cell> tier_row(const TierComparison& tier) {
  const Cell result = tier.regressed()        ? Cell{"changed: regression", Tone::bad}
                      : !tier.changes.empty() ? Cell{"changed", Tone::bad}
                      : tier.compared()       ? Cell{"unchanged", Tone::good}
                                              : Cell{"not compared", Tone::caution};
  return {
      {tier_label(tier)},
      result,
      aspect_cell(tier.outputs_compared, has_change(tier, ChangeKind::outputs) || has_change(tier, ChangeKind::values)),
      aspect_cell(tier.kernels_compared, has_change(tier, ChangeKind::kernels))};
}

void add_change_lines(std::vector<std::string>& lines, const TierComparison& tier) {
  std::map<ChangeKind, size_t> counts;
  int64_t left_out = 0;
  for (const Change& change : tier.changes) {
    if (++counts[change.kind] > most_changes_of_a_kind) {
      ++left_out;
      continue;
    }
    lines.push_back(tier_label(tier) + (change.batch_sizes.empty() ? ": " : ", ") + change_text(change));
  }
  if (left_out > 0) {
    lines.push_back(fmt::format("{}: {}, which --json lists", tier_label(tier), counted(left_out, "more change")));
  }
}

// A long table keeps the rows that changed.
void add_speeds(Document& document, const RunComparison& run) {
  constexpr size_t most_unchanged_rows = 40;
  Table table{{{"tier", Content::prose}, {"stage"}, {"method"}}};
  table.add_numbers({"M", "before (µs)", "after (µs)", "change"});
  table.columns.push_back({"verdict"});
  for (const TierComparison& tier : run.tiers) {
    for (const SpeedChange& speed : tier.speeds) {
      const Cell verdict = speed_cell(speed.verdict);
      const double percent = 100 * (speed.after_us / speed.before_us - 1);
      table.rows.push_back({{tier_label(tier)},
                            {speed.stage},
                            {name_of(speed.method)},
                            {std::to_string(speed.batch_size)},
                            {microseconds_text(speed.before_us)},
                            {microseconds_text(speed.after_us)},
                            {speed.before_us > 0 ? fmt::format("{:+.1f}%", percent) : absent, verdict.tone},
                            verdict});
    }
  }
  if (table.rows.empty()) return;
  document.heading(3, "Speed");
  const auto unchanged = [](const std::vector<Cell>& row) { return row.back().tone == Tone::plain; };
  const auto count = static_cast<size_t>(std::ranges::count_if(table.rows, unchanged));
  if (count > most_unchanged_rows) {
    std::erase_if(table.rows, unchanged);
    document.paragraph(fmt::format("{} times show no difference; --csv lists them.", count));
  }
  document.table(std::move(table));
}

void add_errors(Document& document, const RunComparison& run) {
  Table table{{{"tier", Content::prose}, {"against FP64"}, {"before", Content::numbers}, {"after", Content::numbers}}};
  for (const TierComparison& tier : run.tiers) {
    for (const ErrorChange& error : tier.errors) {
      if (error.before == error.after) continue;
      table.rows.push_back({{tier_label(tier)},
                            {error.measure},
                            {short_number(error.before)},
                            {short_number(error.after), error.regressed ? Tone::bad : Tone::plain}});
    }
  }
  if (!table.rows.empty()) document.heading(3, "Accuracy, where it changed");
  document.table(std::move(table));
}

void add_run(Document& document, const RunComparison& run) {
  document.heading(2, run.fixture.hash.empty() ? "Traces" : run.fixture.name);
  if (!run.fixture.hash.empty()) {
    std::vector<std::string> facts = fixture_facts(run.fixture, run.stage);
    if (run.tokens > 0 && run.tokens < run.fixture.tokens)
      facts.push_back("Checked: the first " + counted(run.tokens, "token"));
    if (!run.conditions.empty()) facts.push_back("GPU timing: " + run.conditions);
    document.list(std::move(facts));
  }
  Table table{{{"tier", Content::prose}, {"result"}, {"bits"}, {"kernels, grid and block"}}};
  std::vector<std::string> changes;
  Remarks notes;
  bool lacks_values = false;
  for (const TierComparison& tier : run.tiers) {
    table.rows.push_back(tier_row(tier));
    add_change_lines(changes, tier);
    for (const std::string& note : tier.notes) notes.add(tier_label(tier), note);
    lacks_values |= has_change(tier, ChangeKind::outputs) && !has_change(tier, ChangeKind::values);
  }
  document.table(std::move(table));
  if (!changes.empty()) document.heading(3, "Changes");
  document.list(std::move(changes));
  if (lacks_values && !stage_of(run.stage).recorded_datasets.empty()) {
    document.paragraph(
        "To see which values differ, run both sides with --save-outputs, and give those files to --outputs.");
  }
  add_speeds(document, run);
  add_errors(document, run);
  if (!notes.lines().empty()) document.heading(3, "Notes");
  document.list(notes.lines());
}

// The title claims no more than was compared.
std::string conclusion(const Comparison& comparison) {
  if (regressed(comparison)) return "changed, with a regression";
  if (changed(comparison)) return comparison.limits.regressions_only ? "changed, with no regression" : "changed";
  bool times = false;
  bool bits = false;
  bool kernels = false;
  for (const RunComparison& run : comparison.runs) {
    for (const TierComparison& tier : run.tiers) {
      times |= !tier.speeds.empty();
      bits |= !tier.outputs_compared.empty();
      kernels |= !tier.kernels_compared.empty();
    }
  }
  if (times) {
    return fmt::format(
        "no time is slower beyond the threshold{}",
        kernels ? ", with the same kernels (bits were not recorded)" : " (kernels and bits were not recorded)");
  }
  if (bits && kernels) return "the same bits and the same kernels";
  return bits ? "the same bits (kernels were not recorded)" : "the same kernels (bits were not recorded)";
}

void add_side(Document& document, const std::string& label, const ComparedSide& side) {
  if (side.command.empty()) return;
  add_provenance(document, side.environment, side.command, {2, label + ": versions and command", true});
  document.paragraph("Hardware: " + hardware_text(side.environment));
}

}  // namespace

Document comparison_report(const Comparison& comparison) {
  Document document;
  document.heading(1, "router-report compare: " + conclusion(comparison));
  document.list({"Before: " + join(comparison.before.files, ", "), "After: " + join(comparison.after.files, ", ")});
  for (const std::string& warning : comparison.warnings) document.paragraph("Warning: " + warning, Tone::caution);
  for (const FixtureSummary& fixture : comparison.missing_runs) {
    document.paragraph(fixture_label(fixture, comparison.stage()) + " ran before and not after.", Tone::bad);
  }
  for (const RunComparison& run : comparison.runs) add_run(document, run);
  add_side(document, "Before", comparison.before);
  add_side(document, "After", comparison.after);
  return document;
}

}  // namespace routerlab
