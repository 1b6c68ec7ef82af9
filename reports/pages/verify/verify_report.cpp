#include "reports/pages/verify/verify_report.h"

#include <algorithm>

#include "core/support/names.h"
#include "reports/pages/fixture_report.h"
#include "reports/pages/sections.h"
#include "reports/pages/verify/layer_summary.h"
#include "reports/pages/verify/verdict_summary.h"
#include "reports/pages/verify/verify_details.h"

namespace routerlab {
namespace {

std::string tally(const std::vector<TierResult>& tiers) {
  std::vector<Verdict> verdicts(tiers.size());
  std::ranges::transform(tiers, verdicts.begin(), &TierResult::verdict);
  return tiers.empty() ? "no tiers" : verdict_counts(verdicts);
}

std::string unjudged_text(int64_t unjudged, int64_t tokens) {
  if (unjudged == 0) return {};
  return fmt::format("; {} of {} not judged (padding, or not finite)", with_commas(unjudged), counted(tokens, "token"));
}

using Runs = std::vector<const VerifyRun*>;

// A profiler's trace has no fixture, and was not made on this machine.
bool is_trace(const VerifyRun& run) { return run.fixture.hash.empty(); }

std::string title_of(const VerifyRun& run, const std::string& subject) {
  return fmt::format("{}: {}{}", subject, tally(run.tiers), unjudged_text(run.tokens_unjudged, run.tokens));
}

std::string title_of(const Runs& runs, const VerifyResults& results) {
  const std::string subject = results.partial() ? "This part" : command_title("router-verify", runs.front()->stage);
  if (runs.size() == 1 && !results.by_layer) return title_of(*runs.front(), subject);
  std::vector<Verdict> verdicts;
  int64_t tokens = 0;
  int64_t unjudged = 0;
  for (const VerifyRun* run : runs) {
    unjudged += run->tokens_unjudged;
    verdicts.push_back(verdict_of(*run));
    tokens += run->tokens;
  }
  return fmt::format("{}: {}, {}: {}", subject, counted(std::ssize(runs), results.by_layer ? "file" : "run"),
                     counted(tokens, "token"), verdict_counts(verdicts) + unjudged_text(unjudged, tokens));
}

void add_opening(Document& document, const VerifyRun& run, const VerifyResults& results) {
  if (!is_trace(run)) {
    std::vector<std::string> facts = run_facts(run);
    if (run.tokens < run.fixture.tokens)
      facts.push_back((results.partial() ? "Checked: only " : "Checked: the first ") + counted(run.tokens, "token"));
    if (run.chunk_tokens > 0) {
      facts.push_back(fmt::format("Chunks: tokens 0 to {} at every batch size, and later ones at each tier's largest",
                                  with_commas(run.chunk_tokens - 1)));
    }
    facts.push_back("Hardware: " + hardware_text(results.environment));
    document.list(std::move(facts));
  }
  add_verdict_table(document, run);
  document.append(report_of(run.stage).verify_sections(run).summary);
}

void add_shapes(Document& document, const Runs& runs, const Environment& environment) {
  document.list({"Hardware: " + hardware_text(environment)});
  Table table{{{"fixture", Content::prose}, {"tiers", Content::prose}}};
  for (const VerifyRun* run : runs)
    table.rows.push_back(
        {{fixture_label(run->fixture, run->stage)}, {tally(run->tiers), has_failure(*run) ? Tone::bad : Tone::plain}});
  document.table(std::move(table));
}

// Part of a run must never be read as the whole.
void add_partial_heading(Document& document, const VerifyResults& results) {
  if (const auto& shard = results.shard) {
    document.heading(1, fmt::format("router-verify: shard {} of {}", shard->index, shard->count));
    document.paragraph(
        fmt::format("{} router-report merge gives the whole run's result, from every shard's --json file.",
                    shard->chunks.empty() ? "There are fewer chunks than shards, and this one has none."
                                          : "This is only part of a run."),
        Tone::caution);
  } else if (!results.missing_shards.empty()) {
    document.heading(1, "router-verify: INCOMPLETE");
    document.paragraph(fmt::format("Missing shards: {}. What follows covers only the others.",
                                   format_number_list(results.missing_shards)),
                       Tone::bad);
  }
}

// A model has dozens of layers and a sweep dozens of shapes, and a faulty kernel fails on them all alike.
void add_many(Document& document, Document& details, const Runs& runs, const VerifyResults& results) {
  constexpr int most_failures = 3;
  constexpr size_t most_shapes_in_detail = 16;
  const bool all_in_detail = !results.by_layer && runs.size() <= most_shapes_in_detail;
  (results.by_layer ? add_layer_summary : add_shapes)(document, runs, results.environment);
  add_remarks(document, runs);
  if (!all_in_detail) {
    std::vector<TierOutcome> not_run;
    for (const VerifyRun* run : runs)
      std::ranges::copy_if(run->tiers, std::back_inserter(not_run),
                           [](const TierResult& tier) { return tier.cases_run == 0; });
    add_reasons(details, not_run);
    details.paragraph(
        fmt::format("Those that failed follow, up to {}. For any other {}, verify it alone or read the --json results.",
                    most_failures, results.by_layer ? "file" : "shape"));
  }
  int failures = 0;
  for (const VerifyRun* run : runs) {
    const std::string title =
        title_of(*run, results.by_layer ? run->fixture.name : fixture_label(run->fixture, run->stage));
    const bool is_shown = has_failure(*run) && failures++ < most_failures;
    if (is_shown) {
      document.heading(1, title);
      add_failure_summaries(document, *run);
    }
    if (!is_shown && !all_in_detail) continue;
    details.heading(1, title);
    add_opening(details, *run, results);
    add_details(details, *run);
  }
}

void add_closing(Document& document, const Runs& runs, const VerifyResults& results) {
  std::vector<TierOutcome> tiers;
  std::vector<std::string> findings;
  bool could_be_stricter = false;
  for (const VerifyRun* run : runs) {
    tiers.insert(tiers.end(), run->tiers.begin(), run->tiers.end());
    for (const TierResult& tier : run->tiers) {
      for (const Finding& finding : tier.findings) add_once(findings, tier.name + " " + finding.name);
      could_be_stricter |= !tier.findings.empty() && tier.verdict == Verdict::pass;
    }
  }
  const auto has_that_rule = [&](const VerifyRun* run) {
    return run->fixture.spec.rule == runs.front()->fixture.spec.rule;
  };
  std::vector<Paragraph> lines;
  const std::string limit = report_of(runs.front()->stage).wording().limit_of_a_pass;
  if (!limit.empty() && std::ranges::count(tiers, Verdict::pass, &TierOutcome::verdict) > 0 &&
      !is_trace(*runs.front()) && std::ranges::all_of(runs, has_that_rule))
    lines.push_back({limit});
  lines.push_back(
      {fmt::format("--details prints the rest.{}", could_be_stricter ? " --strict makes findings fail." : "")});
  lines.push_back(verdict_line(title_of(runs, results), tiers, std::ssize(findings)));
  if (!results.missing_shards.empty())
    lines.push_back(
        {"router-verify: INCOMPLETE, without shards " + format_number_list(results.missing_shards), Tone::bad});
  document.closing(std::move(lines));
}

}  // namespace

Document verify_report(const VerifyResults& results) {
  Document document, details;
  add_partial_heading(document, results);
  Runs runs;
  for (const VerifyRun& run : results.runs) {
    if (run.tokens > 0 || !results.shard) runs.push_back(&run);
  }
  if (!runs.empty()) document.heading(1, title_of(runs, results));
  if (runs.size() > 1 || (results.by_layer && !runs.empty())) {
    add_many(document, details, runs, results);
  } else if (!runs.empty()) {
    const VerifyRun& run = *runs.front();
    add_opening(document, run, results);
    add_remarks(document, runs);
    add_failure_summaries(document, run);
    if (is_trace(run)) add_kernels(document, run);
    add_details(details, run);
  }
  if (!results.warnings.empty()) document.heading(2, "Warnings");
  document.list(results.warnings);
  add_provenance(details, results.environment, results.command);
  document.details(details);
  if (!runs.empty()) add_closing(document, runs, results);
  return document;
}

}  // namespace routerlab
