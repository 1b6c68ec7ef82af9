#include "stages/layout/report/report.h"

#include <algorithm>
#include <utility>

#include "core/support/names.h"
#include "reports/pages/fixture_report.h"
#include "reports/pages/profile/timing_text.h"
#include "reports/pages/sections.h"
#include "stages/layout/report/load_report.h"

namespace routerlab {
namespace {

template <class Enum>
std::string names_text(const std::vector<Enum>& values, std::string_view separator = ", ") {
  std::vector<std::string> names;
  for (const Enum value : values) names.push_back(name_of(value));
  return join(names, separator);
}

std::string padding_cost(int padded, int hidden) { return fmt::format("+{:.1f}%", 100.0 * (padded - hidden) / hidden); }

void add_facts(Document& document, const LayoutRun& run, const Environment& environment) {
  const Parallelism& parallelism = run.parallelism;
  const RowFormat& rows = parallelism.rows;
  std::vector<std::string> facts = fixture_facts(run.fixture);
  facts.push_back("Hardware: " + hardware_text(environment));
  facts.push_back(fmt::format("Routing: {}, for {}", run.routing == "reference" ? "the FP64 reference's" : run.routing,
                              counted(run.tokens, "token")));
  facts.push_back(fmt::format("Ranks, as slices of one device: {}, of which {} tokens; experts placed {}",
                              format_number_list(parallelism.ranks),
                              parallelism.data_ranks == 0   ? "all hold"
                              : parallelism.data_ranks == 1 ? "one holds"
                                                            : fmt::format("up to {} hold", parallelism.data_ranks),
                              names_text(parallelism.placements, " and ")));
  if (rows.hidden > 0) {
    facts.push_back(fmt::format("Rows: {}, {}, for {}", name_of(rows.dtype),
                                rows.padded == rows.hidden
                                    ? "with no padding"
                                    : fmt::format("padded from {} to {} ({}, {} bytes a row)", rows.hidden, rows.padded,
                                                  padding_cost(rows.padded, rows.hidden),
                                                  with_commas((rows.padded - rows.hidden) * size_of(rows.dtype))),
                                name_of(parallelism.backend)));
  }
  document.list(std::move(facts));
  for (const std::string& fault : run.routing_faults)
    document.paragraph("The routing fails: " + fault + ".", Tone::bad);
}

void add_paddings(Document& document, const LayoutRun& run) {
  const int hidden = run.fixture.spec.hidden;
  if (run.paddings.empty()) return;
  document.heading(2, fmt::format("Do H = {}, E, k and the ranks suit the back end?", hidden));
  Table table{{{"back end"}, {"fp8"}, {"bf16, fp16"}, {"fp32"}, {"rule", Content::prose}}, {}};
  for (const auto& group : group_neighbours(run.paddings, [](const Padding& padding) { return padding.backend; })) {
    std::vector<Cell>& row = table.rows.emplace_back(std::vector<Cell>{{name_of(group.front()->backend)}});
    for (const Padding* padding : group) {
      const int padded = padding->padded.value_or(0);
      row.push_back(!padding->obstacle.empty() ? Cell{"no", Tone::bad}
                    : padded == 0              ? Cell{"too wide", Tone::bad}
                    : padded == hidden
                        ? Cell{"fits", Tone::good}
                        : Cell{fmt::format("{} {}", padded, padding_cost(padded, hidden)), Tone::caution});
    }
    const std::string& obstacle = group.front()->obstacle;
    row.push_back({backend_rule(group.front()->backend) + (obstacle.empty() ? "" : "; " + obstacle)});
  }
  document.table(std::move(table));
  if (std::ranges::any_of(run.paddings, [&](const Padding& padding) { return padding.padded > hidden; }))
    document.paragraph("A number is the H to pad to, with what that adds to every row that is sent.");
}

void add_checks(Document& document, const LayoutRun& run) {
  Table table{{{"tier", Content::prose}, {"verdict"}}, {}};
  for (std::string title : enum_names(LayoutCheck{})) {
    std::ranges::replace(title, '_', '\n');
    table.columns.push_back({title});
  }
  for (const LayoutTier& tier : run.tiers) {
    if (tier.cases_run == 0 && tier.verdict != Verdict::crashed) continue;
    std::vector<Cell> row = {{tier.name}, verdict_cell(tier.verdict)};
    for (const LayoutCheckResult& check : tier.checks)
      row.push_back(check.cases == 0 ? Cell{absent} : verdict_cell(check.verdict));
    row.resize(table.columns.size(), {absent});
    table.rows.push_back(std::move(row));
  }
  document.table(std::move(table));
}

std::vector<TierOutcome> outcomes_of(const LayoutRun& run, std::initializer_list<Verdict> verdicts) {
  std::vector<TierOutcome> outcomes;
  for (const LayoutTier& tier : run.tiers) {
    if (std::ranges::count(verdicts, tier.verdict) > 0) outcomes.push_back(static_cast<const TierOutcome&>(tier));
  }
  return outcomes;
}

std::string failure_text(const LayoutFailure& failure) {
  return fmt::format("{}: {} ({})", name_of(failure.check), failure.message, failure.where);
}

void add_outcomes(Document& document, const LayoutRun& run) {
  Remarks remarks;
  for (const LayoutTier& tier : run.tiers) {
    for (const Finding& finding : tier.findings) remarks.add(tier.name, finding_text(finding));
    for (const std::string& note : tier.notes) remarks.add(tier.name, note);
  }
  std::vector<std::string> lines = remarks.lines(run.tiers.size() > 1);
  for (const Padding& padding : run.paddings) {
    if (padding.backend == run.parallelism.backend && !padding.obstacle.empty())
      add_once(lines, fmt::format("{} does not fit: {}", name_of(padding.backend), padding.obstacle));
  }
  const std::vector<TierOutcome> not_run = outcomes_of(run, {Verdict::skipped, Verdict::unsupported});
  if (!not_run.empty()) lines.push_back(not_run_line(not_run));
  document.list(std::move(lines));
  add_reasons(document, outcomes_of(run, {Verdict::crashed}));
  for (const LayoutTier& tier : run.tiers) {
    if (tier.failures.empty()) continue;
    document.heading(2, tier.name + " FAILED");
    std::vector<std::string> summary;
    if (!tier.cause.empty()) summary.push_back("Likely cause: " + tier.cause);
    if (!tier.wrong_sizes.empty()) summary.push_back("Where: " + tier.wrong_sizes);
    // The first of each check.
    for (const auto& alike :
         group_neighbours(tier.failures, [](const LayoutFailure& failure) { return failure.check; }))
      summary.push_back(failure_text(*alike.front()));
    document.list(std::move(summary));
  }
}

void add_failures(Document& document, const LayoutRun& run) {
  add_reasons(document, outcomes_of(run, {Verdict::skipped, Verdict::unsupported}));
  for (const LayoutTier& tier : run.tiers) {
    if (tier.failures.empty()) continue;
    document.heading(2, "Failures of " + tier.name);
    std::vector<std::string> lines;
    for (const LayoutFailure& failure : tier.failures) lines.push_back(failure_text(failure));
    document.list(std::move(lines));
  }
}

void add_notes(Document& document, const LayoutRun& run, std::vector<std::string> lines) {
  Remarks remarks;
  for (const LayoutTier& tier : run.tiers) {
    if (!tier.tables.empty() && tier.tables.size() < outputs_of(LayoutStep::layout).size())
      remarks.add(tier.name, fmt::format("Returns only {}.", names_text(tier.tables)));
    if (!tier.round_trip_hash.empty()) {
      if (tier.steps.size() < 3) remarks.add(tier.name, "Ran with the built-in dispatch or combine.");
      remarks.add(tier.name, fmt::format("The round trips hash to {}.", tier.round_trip_hash));
    }
  }
  for (std::string& remark : remarks.lines()) lines.push_back(std::move(remark));
  document.heading(2, "Notes");
  document.list(std::move(lines));
}

std::string exchange_text(const LayoutRun& run) {
  if (run.fixture.spec.hidden == 0) return "No rows were moved: the fixture has no hidden states.";
  if (run.exchange_sizes.empty()) return "No rows were moved: every batch size is too large for that.";
  return fmt::format("Rows were moved at M = {}.", batch_sizes_text(run.exchange_sizes));
}

void add_times(Document& document, const LayoutRun& run, Method method) {
  std::vector<const LayoutTiming*> timings;
  for (const LayoutTiming& timing : run.timings) {
    if (timing.method == method) timings.push_back(&timing);
  }
  std::ranges::stable_sort(timings, {}, &LayoutTiming::step);
  std::vector<std::string> tiers;
  Table table{{{"stage"}, {"ranks"}, {"M", Content::numbers}}, {}};
  for (const LayoutTier& tier : run.tiers) {
    if (std::ranges::count(timings, tier.name, &LayoutTiming::tier) == 0) continue;
    tiers.push_back(tier.name);
    table.columns.push_back({tier.name, Content::numbers});
  }
  for (const LayoutTiming* timing : timings) {
    const std::vector<Cell> key = {{name_of(timing->step)},
                                   {ranks_text(timing->ranks, timing->placement, run.parallelism)},
                                   {std::to_string(timing->batch_size)}};
    if (table.rows.empty() ||
        !std::ranges::equal(key, std::span(table.rows.back()).first(key.size()), {}, &Cell::text, &Cell::text))
      table.rows.emplace_back(key).resize(table.columns.size(), {absent});
    table.rows.back()[key.size() + (std::ranges::find(tiers, timing->tier) - tiers.begin())] = {
        median_and_spread(*timing) + (timing->speedup ? fmt::format(" ({}x)", ratio_text(*timing->speedup)) : "")};
  }
  document.heading(2, "Times " + method_text(method));
  const std::string conditions = fmt::format(" Each call reuses its buffers. PDL is {}.", run.pdl ? "on" : "off");
  document.paragraph(fmt::format("{}{} In microseconds{}:", method_meaning(method),
                                 method == Method::host_clock ? "" : conditions,
                                 tiers.size() > 1 ? fmt::format(" (speed-up over {})", tiers.front()) : ""));
  document.table(std::move(table));
}

std::string verdict_counts(const LayoutRun& run) {
  std::vector<std::string> counts;
  if (!run.routing_faults.empty()) counts.emplace_back("the routing failed");
  for (const auto& [verdict, word] :
       {std::pair(Verdict::fail, "failed"), std::pair(Verdict::crashed, "crashed"), std::pair(Verdict::pass, "passed"),
        std::pair(Verdict::unsupported, "unsupported"), std::pair(Verdict::skipped, "skipped")}) {
    const int64_t count = std::ranges::count(run.tiers, verdict, &LayoutTier::verdict);
    if (count > 0) counts.push_back(fmt::format("{} {}", count, word));
  }
  return join(counts, ", ");
}

}  // namespace

Document layout_verify_report(const LayoutResults& results) {
  Document document, details;
  std::vector<Paragraph> closing = {{"--details prints the rest."}};
  for (const LayoutRun& run : results.runs) {
    const std::string title = "router-verify, layout: " + verdict_counts(run);
    document.heading(1, title);
    add_facts(document, run, results.environment);
    add_checks(document, run);
    add_outcomes(document, run);
    if (results.runs.size() > 1) details.heading(1, fixture_label(run.fixture));
    add_failures(details, run);
    add_paddings(details, run);
    add_notes(details, run,
              {fmt::format("Tables were checked at M = {}, on the fixture's ids and with -1s, repeats and skew. {}",
                           batch_sizes_text(run.batch_sizes), exchange_text(run)),
               "A - marks a check that had nothing to run on."});
    const auto findings =
        std::ranges::count_if(run.tiers, [](const LayoutTier& tier) { return !tier.findings.empty(); });
    if (findings > 0 && !run.strict) closing.front().text = "--details prints the rest. --strict makes findings fail.";
    closing.push_back(verdict_line(title, {run.tiers.begin(), run.tiers.end()}, findings));
    if (!run.routing_faults.empty()) closing.back().tone = Tone::bad;
  }
  add_provenance(details, results.environment, results.command);
  document.details(details);
  document.closing(std::move(closing));
  return document;
}

Document layout_profile_report(const LayoutResults& results) {
  Document document, details;
  for (const LayoutRun& run : results.runs) {
    document.heading(1, "router-profile, layout: " + run.fixture.name);
    add_facts(document, run, results.environment);
    add_outcomes(document, run);
    if (results.runs.size() > 1) details.heading(1, fixture_label(run.fixture));
    add_failures(details, run);
    if (run.timings.empty()) document.paragraph("Nothing was timed.", Tone::caution);
    Document* place = &document;  // of the method that is nearest to serving
    for (const Method method : methods_by_preference) {
      if (std::ranges::count(run.timings, method, &LayoutTiming::method) > 0)
        add_times(*std::exchange(place, &details), run, method);
    }
    if (run.load) {
      document.paragraph(imbalance_line(run, *run.load));
      add_load(details, run, *run.load);
    }
    add_notes(details, run,
              {"Times are medians for one rank's batch of M tokens, with half the distance between the quartiles."});
  }
  add_provenance(details, results.environment, results.command);
  document.details(details);
  document.closing(
      {{"These times hold no communication, and a speed-up is not a gain in serving."},
       {"router-profile does not check outputs: router-verify does. --details prints the load, and the rest."}});
  return document;
}

}  // namespace routerlab
