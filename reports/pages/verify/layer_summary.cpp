#include "reports/pages/verify/layer_summary.h"

#include <algorithm>

#include "core/support/names.h"
#include "reports/pages/fixture_report.h"
#include "reports/pages/sections.h"
#include "reports/pages/verify/fault_report.h"

namespace routerlab {
namespace {

std::string file_name(const VerifyRun& run) { return run.fixture.name.substr(run.fixture.name.rfind('/') + 1); }

// Over the tiers of one layer, or the layers of one tier.
struct Totals {
  std::vector<Verdict> verdicts;
  std::vector<Details> errors;
  std::optional<bool> invariant;

  void add(const TierResult& tier) {
    verdicts.push_back(tier.verdict);
    if (tier.batch_invariant) invariant = invariant.value_or(true) && *tier.batch_invariant;
    if (!errors_mislead(tier)) errors.push_back(tier.details);
  }
};

void add_facts(Document& document, const std::vector<const VerifyRun*>& runs, const Environment& environment) {
  std::vector<std::string> facts;
  for (const VerifyRun* run : runs) {
    const FixtureSummary& fixture = run->fixture;
    const std::string model = fixture.model.empty() ? "" : ", for " + fixture.model;
    add_once(facts, fmt::format("Fixtures: {}{}; {}", origin_text(fixture.origin), model,
                                shape_and_rule_text(fixture.spec, run->stage)));
    for (const std::string& fact : report_of(run->stage).facts(fixture, run->details)) add_once(facts, fact);
  }
  facts.push_back("Hardware: " + hardware_text(environment));
  if (std::ranges::any_of(runs, [](const VerifyRun* run) { return run->chunk_tokens > 0; }))
    facts.emplace_back("Chunks: each file's first ran at every batch size, and the others at each tier's largest");
  document.list(std::move(facts));
}

void add_layers(Document& document, const std::vector<const VerifyRun*>& runs) {
  const std::string& stage = runs.front()->stage;
  Table table{{{"layer"}, {"file"}, {"tokens", Content::numbers}, {"verdict"}}};
  add_figure_columns(table, stage, Place::layers);
  table.columns.push_back({"tiers that\nfailed", Content::prose});
  for (const VerifyRun* run : runs) {
    Totals totals;
    std::vector<std::string> failed;
    for (const TierResult& tier : run->tiers) {
      totals.add(tier);
      if (has_failed(tier)) failed.push_back(tier.name);
    }
    const std::string all = run->tokens < run->fixture.tokens ? " of " + with_commas(run->fixture.tokens) : "";
    std::vector<Cell> row = {{run->fixture.layer.empty() ? absent : run->fixture.layer},
                             {file_name(*run)},
                             {with_commas(run->tokens) + all},
                             verdict_cell(verdict_of(*run))};
    add_figure_cells(row, stage, Place::layers, totals.errors);
    row.push_back({join(failed, ", "), Tone::bad});
    table.rows.push_back(std::move(row));
  }
  document.heading(2, "By layer");
  document.table(std::move(table));
  document.paragraph(report_of(stage).wording().layers_legend);
}

void add_tiers(Document& document, const std::vector<const VerifyRun*>& runs) {
  std::vector<std::string> names;
  std::map<std::string, Totals> totals;
  std::vector<TierOutcome> not_run;
  for (const VerifyRun* run : runs) {
    for (const TierResult& tier : run->tiers) {
      add_once(names, tier.name);
      totals[tier.name].add(tier);
      if (tier.cases_run == 0 && !has_failed(tier)) not_run.push_back(static_cast<const TierOutcome&>(tier));
    }
  }
  const StageInfo& stage = stage_of(runs.front()->stage);
  Table table{{{"tier"}, {"files", Content::prose}}};
  add_figure_columns(table, stage.name, Place::layers);
  if (stage.per_token) table.columns.push_back({"batch\ninvariant"});
  for (const std::string& name : names) {
    const Totals& tier = totals[name];
    if (std::ranges::count(not_run, name, &TierOutcome::name) == std::ssize(tier.verdicts)) continue;
    std::vector<Cell> row = {{name}, {verdict_counts(tier.verdicts)}};
    add_figure_cells(row, stage.name, Place::layers, tier.errors);
    if (stage.per_token) row.push_back({!tier.invariant ? absent : *tier.invariant ? "yes" : "no"});
    table.rows.push_back(std::move(row));
  }
  if (!table.rows.empty()) document.heading(2, "By tier");
  document.table(std::move(table));
  if (!not_run.empty()) document.paragraph(not_run_line(not_run));
}

void add_first_failures(Document& document, const std::vector<const VerifyRun*>& runs) {
  std::vector<std::string> lines;
  for (const VerifyRun* run : runs) {
    const auto tier = std::ranges::find_if(run->tiers, has_failed);
    if (tier == run->tiers.end()) continue;
    const bool has_message = tier->verdict == Verdict::fail && !tier->failures.empty();
    const std::string cause = has_message ? tier->failures.front().message : last_line(tier->reason);
    lines.push_back(fmt::format("{}, {}: {}", file_name(*run), tier->name, cause));
  }
  if (lines.empty()) return;
  document.heading(2, "The first failure of each file");
  document.list(std::move(lines));
}

}  // namespace

bool has_failure(const VerifyRun& run) { return std::ranges::any_of(run.tiers, has_failed); }

std::string verdict_counts(const std::vector<Verdict>& verdicts) {
  std::map<Verdict, int> counts;
  for (const Verdict verdict : verdicts) ++counts[verdict];
  constexpr std::array words = {"passed", "failed", "crashed", "unsupported", "skipped"};
  std::vector<std::string> parts;
  parts.reserve(counts.size());
  for (const auto& [verdict, count] : counts) {
    parts.push_back(fmt::format("{} {}", count, words.at(static_cast<size_t>(verdict))));
  }
  return join(parts, ", ");
}

Verdict verdict_of(const VerifyRun& run) {
  const auto any = [&](Verdict verdict) { return std::ranges::count(run.tiers, verdict, &TierResult::verdict) > 0; };
  for (const Verdict bad : {Verdict::crashed, Verdict::fail}) {
    if (any(bad)) return bad;
  }
  for (const TierResult& tier : run.tiers) {
    if (tier.named && tier.verdict != Verdict::pass) return tier.verdict;
  }
  return any(Verdict::pass) ? Verdict::pass : Verdict::skipped;
}

void add_layer_summary(Document& document, const std::vector<const VerifyRun*>& runs, const Environment& environment) {
  add_facts(document, runs, environment);
  add_layers(document, runs);
  add_tiers(document, runs);
  add_first_failures(document, runs);
}

}  // namespace routerlab
