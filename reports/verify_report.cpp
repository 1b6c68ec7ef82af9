#include "reports/verify_report.h"

#include <algorithm>
#include <set>

#include "core/names.h"
#include "reports/difference_tables.h"
#include "reports/fault_report.h"
#include "reports/fixture_report.h"
#include "reports/invariance_report.h"
#include "reports/kernel_table.h"
#include "reports/layer_summary.h"
#include "reports/sections.h"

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

Cell agreement_cell(const std::optional<RoutingAgreement>& routing) {
  if (!routing) return {absent};
  return {fmt::format("{} / {} / {} of {}", routing->same, routing->near_ties, routing->faults, routing->tokens),
          routing->faults > 0 ? Tone::bad : Tone::plain};
}

Cell invariance_cell(const TierResult& tier) {
  if (!tier.batch_invariant) return {absent};
  if (*tier.batch_invariant) return {"yes"};
  return {"no", tier.declares_invariant ? Tone::bad : Tone::caution};
}

void add_verdicts(Document& document, const VerifyRun& run) {
  Table table{{{"tier"},
               {"verdict"},
               {"stage"},
               {"cases run\n/ declined", Content::numbers},
               {"max logit\nerror", Content::numbers},
               {"top-k same /\nnear-ties / faults", Content::numbers},
               {"batch\ninvariant"}}};
  for (const TierResult& tier : run.tiers) {
    const bool has_logits = tier.logit_errors && tier.logit_errors->count > 0;
    table.rows.push_back({{tier.name},
                          verdict_cell(tier.verdict),
                          {name_of(tier.stage)},
                          {fmt::format("{} / {}", tier.cases_run, tier.cases_declined)},
                          {has_logits ? short_number(tier.logit_errors->max_absolute) : absent},
                          agreement_cell(tier.routing),
                          invariance_cell(tier)});
  }
  document.table(std::move(table));
  add_reasons(document, {run.tiers.begin(), run.tiers.end()});
}

void add_failures(Document& document, const VerifyRun& run) {
  std::vector<std::string> lines;
  for (const TierResult& tier : run.tiers) {
    for (const Failure& failure : tier.failures) {
      if (failure.check == Check::probes || failure.check == Check::races) continue;  // their own section has them
      const std::string where = failure.batch_size > 0 ? fmt::format(", M = {}", failure.batch_size) : "";
      lines.push_back(fmt::format("{}, {}{}: {}", tier.name, name_of(failure.check), where, failure.message));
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

Cell check_cell(const TierResult& tier, Check check) {
  const auto found = std::ranges::find(tier.checks, check, &CheckResult::check);
  if (found == tier.checks.end()) return {absent};
  Cell cell = verdict_cell(found->verdict);
  if (found->faults > 0) cell.text += fmt::format(" ({})", with_commas(found->faults));
  return cell;
}

void add_checks(Document& document, const VerifyRun& run) {
  std::set<Check> checks;
  Remarks details;
  for (const TierResult& tier : run.tiers) {
    const auto outcome = [](const CheckResult& result) { return std::pair(result.verdict, result.detail); };
    for (const auto& group : group_neighbours(tier.checks, outcome)) {
      std::vector<std::string> names;
      for (const CheckResult* result : group) {
        checks.insert(result->check);
        names.push_back(name_of(result->check));
      }
      const CheckResult& first = *group.front();
      if (first.detail.empty()) continue;
      details.add(tier.name, fmt::format("{} ({}): {}", join(names, ", "), name_of(first.verdict), first.detail));
    }
  }
  if (checks.empty()) return;
  Table table{{{"tier"}}};
  for (const Check check : checks) table.columns.push_back({name_of(check)});
  for (const TierResult& tier : run.tiers) {
    if (tier.checks.empty()) continue;
    std::vector<Cell> row = {{tier.name}};
    for (const Check check : checks) row.push_back(check_cell(tier, check));
    table.rows.push_back(std::move(row));
  }
  document.heading(2, "Checks");
  document.table(std::move(table));
  document.list(details.lines());
}

std::vector<Cell> accuracy_row(const TierResult& tier) {
  std::vector<Cell> row = {{tier.name}};
  if (const auto& errors = tier.logit_errors; errors && errors->count > 0) {
    const double share = errors->max_share_of_tolerance;
    row.insert(row.end(), {{name_of(tier.precision.logits)},
                           {short_number(errors->max_absolute)},
                           {short_number(errors->max_ut)},
                           {ulp_text(errors->max_ulp)},
                           {short_number(share), share > 1 ? Tone::bad : Tone::plain}});
  } else {
    row.insert(row.end(), 5, {absent});
  }
  if (const auto& errors = tier.weight_errors; errors && errors->count > 0) {
    row.insert(row.end(), {{short_number(errors->max_absolute)}, {short_number(errors->max_relative)}});
  } else {
    row.insert(row.end(), 2, {absent});
  }
  row.push_back(
      {tier.routing && tier.routing->near_ties > 0 ? short_number(tier.routing->max_near_tie_margin) : absent});
  return row;
}

void add_accuracy(Document& document, const VerifyRun& run) {
  Table table{{{"tier"}, {"logit type"}}};
  for (const char* title :
       {"logit abs.", "in uT", "in ULPs", "share of tolerance", "weight abs.", "weight rel.", "near-tie margin"}) {
    table.columns.push_back({title, Content::numbers});
  }
  for (const TierResult& tier : run.tiers) {
    if (tier.logit_errors || tier.weight_errors || tier.routing) table.rows.push_back(accuracy_row(tier));
  }
  if (table.rows.empty()) return;
  document.heading(2, "Largest errors against FP64");
  document.table(std::move(table));
  document.paragraph(
      "u is 2^-24, and T is the sum of |x w| and |bias|. A share of tolerance over 1 fails. "
      "ULPs grow large where a logit is near zero.");
}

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
  document.folded_heading(2, "Which kernels ran");
  document.table(std::move(table));
}

void add_late_loads(Document& document, const VerifyRun& run) {
  Table table{{{"tier"}}};
  for (const char* title : {"M", "modules loaded", "files compiled", "cost (ms)"}) {
    table.columns.push_back({title, Content::numbers});
  }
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

void add_run(Document& document, const VerifyRun& run, const VerifyResults& results) {
  const std::string subject = results.by_layer ? run.fixture.name : results.partial() ? "This part" : "router-verify";
  document.heading(1,
                   fmt::format("{}: {}{}", subject, tally(run.tiers), unjudged_text(run.tokens_unjudged, run.tokens)));
  // A profiler's trace has no fixture, and was not made on this machine.
  if (!run.fixture.hash.empty()) {
    std::vector<std::string> facts = fixture_facts(run.fixture);
    if (run.tokens < run.fixture.tokens)
      facts.push_back((results.partial() ? "Checked: only " : "Checked: the first ") + counted(run.tokens, "token"));
    if (run.chunk_tokens > 0) {
      facts.push_back(fmt::format("Chunks: tokens 0 to {} at every batch size, and later ones at each tier's largest",
                                  with_commas(run.chunk_tokens - 1)));
    }
    facts.push_back("Hardware: " + hardware_text(results.environment));
    document.list(std::move(facts));
  }
  add_verdicts(document, run);
  add_faults(document, run);
  add_failures(document, run);
  add_probes(document, run);
  add_notes(document, run);
  add_checks(document, run);
  add_accuracy(document, run);
  add_batch_differences(document, run);
  add_invariance_audit(document, run);
  add_declined_cases(document, run);
  add_tier_pairs(document, run);
  add_kernels(document, run);
  add_late_loads(document, run);
}

// So that a failure in the last shape is still on the first screen.
void add_overview(Document& document, const std::vector<const VerifyRun*>& runs) {
  document.heading(1, fmt::format("router-verify: {} runs", runs.size()));
  Table table{{{"fixture", Content::prose}, {"tiers", Content::prose}}};
  for (const VerifyRun* run : runs) {
    table.rows.push_back({{run->fixture.name.empty() ? "trace" : fixture_label(run->fixture)},
                          {tally(run->tiers), has_failure(*run) ? Tone::bad : Tone::plain}});
  }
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
void add_first_failures(Document& document, const std::vector<const VerifyRun*>& runs, const VerifyResults& results) {
  constexpr int most_in_full = 3;
  add_exemptions(document, runs);
  const bool failed = std::ranges::any_of(runs, [](const VerifyRun* run) { return has_failure(*run); });
  const char* plural = results.by_layer ? "Files" : "Shapes";
  document.paragraph(
      fmt::format("{}For any {}'s detail, verify it alone or read the --json results.",
                  failed ? fmt::format("{} that failed follow in full, up to {} of them. ", plural, most_in_full) : "",
                  results.by_layer ? "file" : "shape"));
  int shown = 0;
  for (const VerifyRun* run : runs) {
    if (has_failure(*run) && shown++ < most_in_full) add_run(document, *run, results);
  }
}

void add_layers(Document& document, const std::vector<const VerifyRun*>& runs, const VerifyResults& results) {
  std::vector<Verdict> verdicts;
  int64_t tokens = 0;
  int64_t unjudged = 0;
  for (const VerifyRun* run : runs) {
    unjudged += run->tokens_unjudged;
    verdicts.push_back(verdict_of(*run));
    tokens += run->tokens;
  }
  document.heading(1, fmt::format("{}: {}, {}: {}", results.partial() ? "This part" : "router-verify",
                                  counted(std::ssize(runs), "file"), counted(tokens, "token"),
                                  verdict_counts(verdicts) + unjudged_text(unjudged, tokens)));
  add_layer_summary(document, runs, results.environment);
  add_first_failures(document, runs, results);
}

}  // namespace

Document verify_report(const VerifyResults& results) {
  Document document;
  add_partial_heading(document, results);
  std::vector<const VerifyRun*> runs;
  for (const VerifyRun& run : results.runs) {
    if (run.tokens > 0 || !results.shard) runs.push_back(&run);
  }
  if (results.by_layer && !runs.empty()) {
    add_layers(document, runs, results);
  } else if (constexpr size_t most_shapes_in_full = 16; runs.size() > most_shapes_in_full) {
    add_overview(document, runs);
    document.list({"Hardware: " + hardware_text(results.environment)});
    add_first_failures(document, runs, results);
  } else {
    if (runs.size() > 1) add_overview(document, runs);
    for (const VerifyRun* run : runs) add_run(document, *run, results);
  }
  if (!results.warnings.empty()) document.heading(2, "Warnings");
  document.list(results.warnings);
  add_provenance(document, results.environment, results.command);
  return document;
}

}  // namespace routerlab
