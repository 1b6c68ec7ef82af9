#include "reports/layout_report.h"

#include <algorithm>
#include "core/names.h"
#include "reports/fixture_report.h"
#include "reports/load_report.h"
#include "reports/sections.h"
#include "reports/timing_text.h"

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
  Table table{{{"tier"}, {"verdict"}, {"layouts run\n/ declined", Content::numbers}}, {}};
  for (std::string title : enum_names(LayoutCheck{})) {
    std::ranges::replace(title, '_', '\n');
    table.columns.push_back({title});
  }
  for (const LayoutTier& tier : run.tiers) {
    std::vector<Cell> row = {
        {tier.name}, verdict_cell(tier.verdict), {fmt::format("{} / {}", tier.cases_run, tier.cases_declined)}};
    for (const LayoutCheckResult& check : tier.checks)
      row.push_back(check.cases == 0 ? Cell{absent} : verdict_cell(check.verdict));
    row.resize(table.columns.size(), {absent});
    table.rows.push_back(std::move(row));
  }
  document.table(std::move(table));
}

void add_failures(Document& document, const LayoutRun& run) {
  std::vector<TierOutcome> others;
  for (const LayoutTier& tier : run.tiers) {
    if (tier.verdict != Verdict::fail) others.push_back(static_cast<const TierOutcome&>(tier));
  }
  add_reasons(document, others);
  for (const LayoutTier& tier : run.tiers) {
    if (tier.failures.empty()) continue;
    document.heading(2, "Failures of " + tier.name);
    std::vector<std::string> lines;
    for (const LayoutFailure& failure : tier.failures)
      lines.push_back(fmt::format("{}: {} ({})", name_of(failure.check), failure.message, failure.where));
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
    for (const std::string& note : tier.notes) remarks.add(tier.name, note);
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

void add_time_table(Document& document, const LayoutRun& run, const std::vector<const LayoutTiming*>& timings) {
  std::vector<std::string> tiers;
  for (const LayoutTier& tier : run.tiers) {
    if (std::ranges::count(timings, tier.name, &LayoutTiming::tier) > 0) tiers.push_back(tier.name);
  }
  Table table{{{"ranks"}, {"M", Content::numbers}}, {}};
  for (const std::string& tier : tiers) table.columns.push_back({tier, Content::numbers});
  for (const LayoutTiming* timing : timings) {
    const Cell ranks{ranks_text(timing->ranks, timing->placement, run.parallelism)};
    const Cell size{std::to_string(timing->batch_size)};
    if (table.rows.empty() || table.rows.back()[0].text != ranks.text || table.rows.back()[1].text != size.text) {
      table.rows.push_back({ranks, size});
      table.rows.back().resize(table.columns.size(), {absent});
    }
    table.rows.back()[2 + (std::ranges::find(tiers, timing->tier) - tiers.begin())] = {
        median_and_spread(*timing) + (timing->speedup ? fmt::format(" ({}x)", ratio_text(*timing->speedup)) : "")};
  }
  document.paragraph(fmt::format("Stage {}, in microseconds{}:", name_of(timings.front()->step),
                                 tiers.size() > 1 ? fmt::format(" (speed-up over {})", tiers.front()) : ""));
  document.table(std::move(table));
}

void add_times(Document& document, const LayoutRun& run, Method method) {
  if (std::ranges::count(run.timings, method, &LayoutTiming::method) == 0) return;
  document.blocks.emplace_back(Heading{2, "Times " + method_text(method), method == Method::back_to_back});
  const std::string conditions = fmt::format(" Each call reuses its buffers. PDL is {}.", run.pdl ? "on" : "off");
  document.paragraph(method_meaning(method) + (method == Method::host_clock ? "" : conditions));
  for (const LayoutStep step : {LayoutStep::layout, LayoutStep::dispatch, LayoutStep::combine}) {
    std::vector<const LayoutTiming*> timings;
    for (const LayoutTiming& timing : run.timings) {
      if (timing.method == method && timing.step == step) timings.push_back(&timing);
    }
    if (!timings.empty()) add_time_table(document, run, timings);
  }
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
  Document document;
  for (const LayoutRun& run : results.runs) {
    document.heading(1, "router-verify, layout: " + verdict_counts(run));
    add_facts(document, run, results.environment);
    add_checks(document, run);
    add_failures(document, run);
    add_paddings(document, run);
    add_notes(document, run,
              {fmt::format("Tables were checked at M = {}, on the fixture's ids and with -1s, repeats and skew. {}",
                           batch_sizes_text(run.batch_sizes), exchange_text(run)),
               "A - marks a check that had nothing to run on."});
  }
  add_provenance(document, results.environment, results.command);
  return document;
}

Document layout_profile_report(const LayoutResults& results) {
  Document document;
  for (const LayoutRun& run : results.runs) {
    document.heading(1, "router-profile, layout: " + run.fixture.name);
    add_facts(document, run, results.environment);
    add_failures(document, run);
    if (run.timings.empty()) document.paragraph("Nothing was timed.", Tone::caution);
    for (const Method method : methods_by_preference) add_times(document, run, method);
    if (run.load) add_load(document, run, *run.load);
    add_notes(document, run,
              {"Times are medians for one rank's batch of M tokens, with half the distance between the quartiles. They "
               "hold no communication, and a speed-up is not a gain in serving.",
               "router-profile does not check outputs: router-verify does."});
  }
  add_provenance(document, results.environment, results.command);
  return document;
}

}  // namespace routerlab
