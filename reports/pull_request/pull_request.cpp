#include "reports/pull_request/pull_request.h"

#include <algorithm>

#include "core/support/names.h"
#include "reports/pages/fixture_report.h"
#include "reports/pages/profile/crossovers.h"
#include "reports/pages/profile/timing_text.h"
#include "reports/pages/sections.h"
#include "reports/pages/verify/fault_report.h"
#include "reports/pages/verify/verdict_summary.h"
#include "reports/print/printable.h"
#include "reports/pull_request/conclusion.h"

namespace routerlab {
namespace {

constexpr size_t most_failures = 3;
constexpr size_t most_rows = 128;

struct Extent {
  size_t contests;  // that get a section
  bool details;
};

std::optional<Figure> case_error(const Contest& contest, const std::string& stage) {
  std::vector<Details> tiers;
  for (const Side* side : {&contest.baseline, &contest.candidate}) {
    if (side->result != nullptr) tiers.push_back(side->result->details);
  }
  return report_of(stage).case_error(step_in(stage), tiers);
}

Cell error_cell(const Side& side, int64_t batch_size, const Figure& error) {
  if (side.result == nullptr) return {absent};
  const auto found = std::ranges::find(side.result->cases, batch_size, &CaseResult::batch_size);
  if (found == side.result->cases.end()) return {absent};
  return {error.cell({found->details}).text, found->verdict == Verdict::fail ? Tone::bad : Tone::plain};
}

Cell verdict_of(const Contest& contest, const Bout& bout) {
  if (contest.candidate.standing == Standing::failed) return {"void: it failed", Tone::bad};
  if (bout.candidate == nullptr) return {"not run", Tone::caution};
  if (bout.unverified) return {"NOT VERIFIED", Tone::caution};
  return speed_cell(bout.speedup ? bout.speedup->verdict : std::nullopt);
}

void add_times(Document& document, const Contest& contest, const std::string& stage, Method method, bool with_errors) {
  const std::vector<Bout> bouts = bouts_of(contest, stage, method);
  if (bouts.empty()) return;
  const std::string &baseline = contest.baseline.name, &candidate = contest.candidate.name;
  Table table;
  table.add_numbers({"M", baseline + " (µs)", candidate + " (µs)", "speed-up", "99.5% interval"});
  table.columns.push_back({"verdict"});
  const std::optional<Figure> error = with_errors ? case_error(contest, stage) : std::nullopt;
  if (error) table.add_numbers({baseline + " error", candidate + " error"});
  const size_t step = (bouts.size() - 1) / most_rows + 1;
  for (size_t i = 0; i < bouts.size(); i += step) {
    const Bout& bout = bouts[i];
    const auto time = [](const Timing* timing) {
      return Cell{timing != nullptr ? median_and_spread(*timing) : absent};
    };
    const Cell verdict = verdict_of(contest, bout);
    table.rows.push_back({{std::to_string(bout.batch_size)},
                          time(bout.baseline),
                          time(bout.candidate),
                          bout.speedup ? Cell{ratio_text(bout.speedup->ratio) + "x", verdict.tone} : Cell{absent},
                          {interval_text(bout.speedup ? bout.speedup->interval : std::nullopt)},
                          verdict});
    if (!error) continue;
    for (const Side* side : {&contest.baseline, &contest.candidate})
      table.rows.back().push_back(error_cell(*side, bout.batch_size, *error));
  }
  document.paragraph(
      fmt::format("Stage {}, {}{}.{}{}", stage, method_text(method),
                  method == Method::host_clock ? "" : ", " + conditions_text(*contest.run),
                  error ? fmt::format(" An error is the largest of any {} against FP64.", error->title) : "",
                  step > 1 ? fmt::format(" One batch size in {} is shown.", step) : ""));
  document.table(std::move(table));
}

Cell invariance_cell(const TierResult& tier) {
  if (!tier.batch_invariant) return {"not checked", Tone::caution};
  if (*tier.batch_invariant) return {"yes"};
  const size_t classes = tier.invariance ? tier.invariance->classes.size() : 0;
  return {classes > 1 ? fmt::format("no: {} classes of M", classes) : "no",
          tier.declares_invariant ? Tone::bad : Tone::plain};
}

std::vector<Cell> correctness_row(const Side& side) {
  std::vector<Cell> row = {{side.name},
                           side.standing == Standing::verified ? Cell{"pass", Tone::good}
                           : side.standing == Standing::failed ? Cell{"FAILED", Tone::bad}
                                                               : Cell{"not verified", Tone::caution}};
  if (side.result == nullptr) return row;
  const TierResult& tier = *side.result;
  if (errors_mislead(tier)) return row;
  add_figure_cells(row, tier.stage, Place::pull_request, {tier.details});
  if (stage_of(tier.stage).per_token) row.push_back(invariance_cell(tier));
  return row;
}

// Failures, and whatever a pass does not cover.
void add_caveats(std::vector<std::string>& lines, const Side& side) {
  const auto add = [&](const std::string& text) { lines.push_back(side.name + ": " + clipped_line(text, 400)); };
  if (side.standing != Standing::verified)
    add((side.standing == Standing::failed ? "failed " : "not verified: ") + side.why);
  if (side.result == nullptr) return;
  const TierResult& tier = *side.result;
  for (size_t i = 0; i < std::min(most_failures, tier.failures.size()); ++i)
    add(fmt::format("{}, M = {}: {}", tier.failures[i].check, tier.failures[i].batch_size, tier.failures[i].message));
  if (!tier.faults.empty() && !tier.faults.front().diagnosis.empty()) add(tier.faults.front().diagnosis);
  if (!tier.faults.empty() && !tier.faults.front().where.empty()) add(tier.faults.front().where);
  for (const std::string& cost : declaration_costs(tier)) add(cost);
  for (const Finding& finding : tier.findings) add(finding_text(finding));
  std::map<std::string, std::vector<std::string>> probes;
  for (const ProbeResult& probe : tier.probes) {
    if (probe.exemption == Exemption::waived) probes["probes that were waived"].push_back(probe.name);
    if (probe.exemption == Exemption::precondition)
      probes["probes that its preconditions rule out"].push_back(probe.name);
    if (probe.baseline_fails_too) probes["probes that the baseline fails too"].push_back(probe.name);
  }
  for (const auto& [what, names] : probes) add(fmt::format("{}: {}", what, join(names, ", ")));
}

std::string difference_text(const Difference& difference, const StageInfo& stage) {
  if (difference.identical()) return "The two tiers give the same bits.";
  if (stage.chooses_experts) {
    return fmt::format("The two tiers choose other experts for {} of {}.", with_commas(difference.rerouted),
                       counted(difference.tokens, "token"));
  }
  return fmt::format("The two tiers differ in {} of {}, by up to {}.", with_commas(difference.values_differing),
                     counted(difference.values, stage.value_noun), short_number(difference.max_absolute));
}

void add_correctness(Document& document, const Contest& contest) {
  const StageInfo& stage = stage_of(contest.run->stage);
  Table table{{{"tier"}, {"verification"}}};
  add_figure_columns(table, stage.name, Place::pull_request);
  if (stage.per_token) table.columns.push_back({"batch-invariant"});
  std::vector<std::string> lines;
  for (const Side* side : {&contest.baseline, &contest.candidate}) {
    table.rows.push_back(correctness_row(*side));
    add_caveats(lines, *side);
  }
  if (const VerifyRun* run = contest.candidate.run) {
    for (const PairResult& pair : run->pairs) {
      if (std::minmax(pair.first, pair.second) != std::minmax(contest.baseline.name, contest.candidate.name)) continue;
      lines.push_back(difference_text(pair.difference, stage));
    }
  }
  document.table(std::move(table));
  document.list(std::move(lines));
}

void add_choice(Document& document, const Contest& contest, const std::string& stage) {
  if (contest.candidate.standing != Standing::verified || contest.baseline.standing == Standing::failed) return;
  if (std::ranges::any_of(bouts_of(contest, stage, contest.method), &Bout::unverified)) return;
  const std::vector<std::string> both = {contest.baseline.name, contest.candidate.name};
  const std::optional<Dispatch> dispatch = best_dispatch(*contest.run, stage, contest.method, both);
  if (dispatch && !dispatch->crossovers.empty()) {
    document.paragraph(fmt::format("Crossover: {}. As a dispatch:", crossovers_text(*dispatch)));
    document.code(dispatch->tiers);
  }
  for (const std::string& reversal : rank_reversals(*contest.run, stage, both))
    document.paragraph(reversal, Tone::caution);
}

std::vector<const Timing*> timings_of_both(const Contest& contest, Method method) {
  std::vector<const Timing*> timings;
  for (const auto side : {&Bout::baseline, &Bout::candidate}) {
    for (const Bout& bout : bouts_of(contest, method)) {
      if (bout.*side != nullptr) timings.push_back(bout.*side);
    }
  }
  return timings;
}

void add_folded(Document& document, const char* title, const Document& contents) {
  if (contents.blocks.empty()) return;
  document.folded_heading(3, title);
  document.append(contents);
}

void add_details(Document& document, const Contest& contest) {
  Document others, kernels, limits;
  for (const std::string& stage : stages_of(*contest.run)) {
    for (const Method method : methods_by_preference) {
      if (std::ranges::count(contest.stages, stage) == 0 || method != contest.method)
        add_times(others, contest, stage, method, false);
    }
  }
  add_folded(document, "Other stages and methods", others);
  kernels.table(kernel_times_table(timings_of_both(contest, Method::span)));
  add_folded(document, "Kernels of a call (under PDL their times overlap)", kernels);
  if (contest.method != Method::host_clock) limits.list(gpu_timing_facts(*contest.run));
  limits.table(limits_table(timings_of_both(contest, contest.method)));
  add_folded(document, "Floor, clock and ceilings", limits);
}

void add_contest(Document& document, const Contest& contest, bool details) {
  const FixtureSummary& fixture = contest.run->fixture;
  document.heading(2, fmt::format("{} against {}: {} on {}", contest.candidate.name, contest.baseline.name,
                                  fixture.name, hardware_name(contest)));
  std::vector<std::string> facts = run_facts(*contest.run);
  if (const VerifyRun* run = contest.candidate.run) {
    const FixtureSummary& checked = run->fixture;
    facts.push_back(fmt::format("Verified on {} of {}", counted(run->tokens, "token"),
                                checked.hash == fixture.hash ? "that fixture"
                                                             : fmt::format("{}, {}, hash {}", checked.name,
                                                                           origin_text(checked.origin), checked.hash)));
    for (const std::string& fact : lacking_from(facts, report_of(run->stage).facts(checked, run->details)))
      facts.push_back("When verified: " + fact);
  }
  document.list(std::move(facts));
  for (const std::string& warning : contest.run->warnings) document.paragraph("Warning: " + warning, Tone::bad);
  for (const ProfiledTier& tier : contest.run->tiers) {
    if (is_objection(tier))
      document.paragraph(fmt::format("Warning: {} FAILED: {}", tier.name, tier.reason), Tone::bad);
  }
  if (contest.stages.empty()) {
    document.paragraph("The two were not timed side by side.", Tone::caution);
    std::vector<TierOutcome> outcomes(contest.run->tiers.begin(), contest.run->tiers.end());
    std::erase_if(outcomes, [&](const TierOutcome& tier) {
      return tier.name != contest.baseline.name && tier.name != contest.candidate.name;
    });
    add_reasons(document, outcomes);
  }
  for (const std::string& stage : contest.stages) {
    add_times(document, contest, stage, contest.method, true);
    add_choice(document, contest, stage);
  }
  add_correctness(document, contest);
  if (details) add_details(document, contest);
}

void add_purpose(Document& document, const PullRequest& request) {
  document.heading(1, "Purpose");
  std::vector<std::vector<const Contest*>> groups;
  for (const Contest& contest : request.contests) {
    auto group = std::ranges::find_if(groups, [&](const auto& known) {
      return known.front()->candidate.name == contest.candidate.name &&
             known.front()->baseline.name == contest.baseline.name && known.front()->run->stage == contest.run->stage;
    });
    (group == groups.end() ? groups.emplace_back() : *group).push_back(&contest);
  }
  // If the body is cut, failures must not be what goes.
  std::ranges::stable_partition(
      groups, [](const auto& group) { return group.front()->candidate.standing == Standing::failed; });
  for (const auto& group : groups) {
    Paragraph line = conclusion_of(group);
    document.paragraph(clipped_line(line.text, 1000), line.tone);
  }
  if (!request.purpose.empty()) document.paragraph(request.purpose);
}

void add_plan(Document& document, const PullRequest& request) {
  document.heading(1, "Test Plan");
  std::vector<std::string> references, checks, steps, commands;
  for (const Contest& contest : request.contests) {
    add_once(references, report_of(contest.run->stage).wording().reference);
    add_once(steps, fmt::format("Timed {} with router-profile. {}", method_text(contest.method),
                                method_meaning(contest.method)));
    if (contest.candidate.result == nullptr) continue;
    for (const CheckResult& check : contest.candidate.result->checks) {
      if (check.verdict == Verdict::pass || check.verdict == Verdict::fail) add_once(checks, check.check);
    }
  }
  steps.insert(steps.begin(), checks.empty() ? "Outputs were not checked."
                                             : fmt::format("Checked against {} with router-verify: {}.",
                                                           join(references, " and "), join(checks, ", ")));
  steps.emplace_back(
      "Tiers take turns in shuffled rounds. A time is a median, ± half the distance between its quartiles. A verdict "
      "of faster or slower needs a 99.5% interval that excludes 1, and an effect of at least 1%.");
  document.list(std::move(steps));
  for (const VerifyResults& results : request.evidence.verified) add_once(commands, continued_command(results.command));
  for (const ProfileResults& results : request.evidence.profiled)
    add_once(commands, continued_command(results.command));
  commands.push_back(continued_command(request.command));
  document.code(join(commands, "\n"));
}

void add_machines(Document& document, const Evidence& evidence) {
  std::vector<std::string> lines;
  const auto add = [&](const Environment& environment) {
    add_once(lines, fmt::format("{}. {}", hardware_text(environment), versions_text(environment)));
  };
  for (const ProfileResults& results : evidence.profiled) add(results.environment);
  for (const VerifyResults& results : evidence.verified) add(results.environment);
  document.heading(2, "Hardware and versions");
  document.list(std::move(lines));
}

Document body_of(const PullRequest& request, Extent extent) {
  Document document;
  add_purpose(document, request);
  add_plan(document, request);
  document.heading(1, "Test Result");
  std::vector<std::string> limits;
  for (const Contest& contest : request.contests) {
    add_once(limits, not_a_serving_gain(contest.run->stage));
    add_once(limits, report_of(contest.run->stage).wording().limit_of_times);
  }
  std::erase(limits, "");
  document.paragraph(join(limits, " "));
  if (!extent.details) {
    const size_t left_out = request.contests.size() - extent.contests;
    document.paragraph(fmt::format("To fit GitHub's limit, the folded details are left out{}.",
                                   left_out == 0 ? ""
                                                 : fmt::format(", and so are the last {} of {} tables, which the "
                                                               "conclusion still counts",
                                                               left_out, request.contests.size())),
                       Tone::caution);
  }
  for (size_t i = 0; i < extent.contests; ++i) add_contest(document, request.contests[i], extent.details);
  add_end_to_end(document, request.end_to_end);
  add_machines(document, request.evidence);
  return document;
}

}  // namespace

// Bytes are counted, which is safe however GitHub counts characters.
std::string pull_request_body(const PullRequest& request) {
  const auto fits = [](const std::string& body) { return body.size() <= most_body_characters; };
  std::string body = to_markdown(body_of(request, {request.contests.size(), true}));
  if (fits(body)) return body;
  body = to_markdown(body_of(request, {0, false}));
  if (!fits(body)) {
    throw bad_input(
        "even without tables the body has {} characters, and GitHub takes {}: give fewer files, a shorter "
        "--purpose, or name a few tiers with --candidate",
        with_commas(std::ssize(body)), with_commas(most_body_characters));
  }
  for (size_t fitting = 0, too_many = request.contests.size() + 1; too_many - fitting > 1;) {
    const size_t middle = (fitting + too_many) / 2;
    std::string longer = to_markdown(body_of(request, {middle, false}));
    (fits(longer) ? fitting : too_many) = middle;
    if (fitting == middle) body = std::move(longer);
  }
  return body;
}

}  // namespace routerlab
