#include "reports/comparison_report.h"

#include "core/text.h"
#include "reports/fixture_report.h"
#include "reports/sections.h"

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
  const Cell result = !tier.changes.empty() ? Cell{"changed", Tone::bad}
                      : tier.compared()     ? Cell{"unchanged", Tone::good}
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
    const std::vector<int64_t> sizes(change.batch_sizes.begin(), change.batch_sizes.end());
    const std::string where = sizes.empty() ? "" : ", M = " + format_number_list(sizes);
    lines.push_back(fmt::format("{}{}: {}", tier_label(tier), where, change.message));
  }
  if (left_out > 0) {
    lines.push_back(fmt::format("{}: {}, which --json lists", tier_label(tier), counted(left_out, "more change")));
  }
}

void add_run(Document& document, const RunComparison& run) {
  document.heading(2, run.fixture.hash.empty() ? "Traces" : run.fixture.name);
  if (!run.fixture.hash.empty()) {
    std::vector<std::string> facts = fixture_facts(run.fixture);
    if (run.tokens > 0 && run.tokens < run.fixture.tokens)
      facts.push_back("Checked: the first " + counted(run.tokens, "token"));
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
  if (lacks_values) {
    document.paragraph(
        "To see which values differ, run both sides with --save-outputs, and give those files to --outputs.");
  }
  if (!notes.lines().empty()) document.heading(3, "Notes");
  document.list(notes.lines());
}

// The title claims no more than was compared.
std::string conclusion(const Comparison& comparison) {
  if (changed(comparison)) return "changed";
  bool bits = false;
  bool kernels = false;
  for (const RunComparison& run : comparison.runs) {
    for (const TierComparison& tier : run.tiers) {
      bits |= !tier.outputs_compared.empty();
      kernels |= !tier.kernels_compared.empty();
    }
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
    document.paragraph(fixture_label(fixture) + " ran before and not after.", Tone::bad);
  }
  for (const RunComparison& run : comparison.runs) add_run(document, run);
  add_side(document, "Before", comparison.before);
  add_side(document, "After", comparison.after);
  return document;
}

}  // namespace routerlab
