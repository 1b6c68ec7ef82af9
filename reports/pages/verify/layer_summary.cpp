#include "reports/pages/verify/layer_summary.h"

#include <algorithm>
#include "core/model/router.h"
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
  std::optional<double> logit_error, share_of_tolerance;
  std::optional<RoutingAgreement> routing;
  std::optional<bool> invariant;

  void add(const TierResult& tier) {
    verdicts.push_back(tier.verdict);
    if (tier.batch_invariant) invariant = invariant.value_or(true) && *tier.batch_invariant;
    if (errors_mislead(tier)) return;
    if (tier.logit_errors && tier.logit_errors->count > 0) {
      logit_error = std::max(logit_error.value_or(0), tier.logit_errors->max_absolute);
      share_of_tolerance = std::max(share_of_tolerance.value_or(0), tier.logit_errors->max_share_of_tolerance);
    }
    if (tier.routing) {
      if (!routing) routing.emplace();
      routing->tokens += tier.routing->tokens;
      routing->near_ties += tier.routing->near_ties;
      routing->faults += tier.routing->faults;
    }
  }

  void append_errors(std::vector<Cell>& row) const {
    row.push_back({logit_error ? short_number(*logit_error) : absent});
    row.push_back({share_of_tolerance ? short_number(*share_of_tolerance) : absent,
                   share_of_tolerance > 1 ? Tone::bad : Tone::plain});
    row.push_back({routing ? fmt::format("{} / {}", routing->near_ties, routing->faults) : absent,
                   routing && routing->faults > 0 ? Tone::bad : Tone::plain});
  }
};

Table table_with_errors(std::vector<Column> columns) {
  for (const char* title : {"max logit\nerror", "share of\ntolerance", "near-ties\n/ faults"})
    columns.push_back({title, Content::numbers});
  return {std::move(columns), {}};
}

void add_facts(Document& document, const std::vector<const VerifyRun*>& runs, const Environment& environment) {
  std::vector<std::string> facts;
  for (const VerifyRun* run : runs) {
    const FixtureSummary& fixture = run->fixture;
    const std::string model = fixture.model.empty() ? "" : ", for " + fixture.model;
    add_once(facts, fmt::format("Fixtures: {}{}; {}; {}", origin_text(fixture.origin), model,
                                describe_shape(fixture.spec), describe_rule(fixture.spec)));
  }
  facts.push_back("Hardware: " + hardware_text(environment));
  if (std::ranges::any_of(runs, [](const VerifyRun* run) { return run->chunk_tokens > 0; }))
    facts.emplace_back("Chunks: each file's first ran at every batch size, and the others at each tier's largest");
  document.list(std::move(facts));
}

void add_layers(Document& document, const std::vector<const VerifyRun*>& runs) {
  Table table = table_with_errors({{"layer"}, {"file"}, {"tokens", Content::numbers}, {"verdict"}});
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
    totals.append_errors(row);
    row.push_back({join(failed, ", "), Tone::bad});
    table.rows.push_back(std::move(row));
  }
  document.heading(2, "By layer");
  document.table(std::move(table));
  document.paragraph("A row gives the largest errors of any tier, and the near-ties and routing faults of them all.");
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
  Table table = table_with_errors({{"tier"}, {"files", Content::prose}});
  table.columns.push_back({"batch\ninvariant"});
  for (const std::string& name : names) {
    const Totals& tier = totals[name];
    if (std::ranges::count(not_run, name, &TierOutcome::name) == std::ssize(tier.verdicts)) continue;
    std::vector<Cell> row = {{name}, {verdict_counts(tier.verdicts)}};
    tier.append_errors(row);
    row.push_back({!tier.invariant ? absent : *tier.invariant ? "yes" : "no"});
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
    // A traceback ends in its exception.
    const std::string cause = has_message ? tier->failures.front().message : split(trimmed(tier->reason), '\n').back();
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
