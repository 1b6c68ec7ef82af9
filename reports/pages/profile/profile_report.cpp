#include "reports/pages/profile/profile_report.h"

#include <algorithm>

#include "core/support/names.h"
#include "reports/pages/fixture_report.h"
#include "reports/pages/kernel_table.h"
#include "reports/pages/profile/crossovers.h"
#include "reports/pages/profile/timing_text.h"
#include "reports/pages/sections.h"

namespace routerlab {
namespace {

// Between the quartiles, as a share of the median.
constexpr double noisy_spread = 0.1;
constexpr size_t most_reversals = 8;

bool is_noisy(const Timing& timing) {
  return timing.upper_quartile_us - timing.lower_quartile_us > noisy_spread * timing.median_us;
}

bool is_compared(const Timing& timing) { return timing.speedup && timing.baseline != timing.tier; }

Cell time_cell(const Timing& timing, bool on_two_lines = false) {
  const std::string time = (is_noisy(timing) ? "~" : "") + microseconds_text(timing.median_us);
  Cell cell{time, speed_cell(timing.verdict).tone};
  if (!is_compared(timing)) return cell;
  const std::string speedup = timing.verdict == Speed::no_difference ? "same" : fmt::format("{:.2f}x", *timing.speedup);
  cell.text += " (" + speedup + ")";
  if (on_two_lines) cell.terminal_text = time + "\n" + speedup;
  return cell;
}

std::vector<std::string> stages_among(const std::vector<const Timing*>& timings, const ProfileRun& run) {
  std::vector<std::string> stages = stages_of(run);
  std::erase_if(stages, [&](const std::string& one) { return std::ranges::count(timings, one, &Timing::stage) == 0; });
  return stages;
}

// A column for each tier, and a row for each size. Separate steps get rows of their own; otherwise `timings` has each
// tier at one step.
void add_times(Document& document, const ProfileRun& run, std::vector<const Timing*> timings) {
  if (timings.empty()) return;
  const std::vector<std::string> stages = stages_among(timings, run);
  std::vector<std::string> tiers, baselines;
  const bool by_step = stages.size() > 1 && has_separate_steps(run.stage);
  const auto row_of = [&](const Timing* timing) {
    return std::pair(by_step ? std::ranges::find(stages, timing->stage) : stages.end(), timing->batch_size);
  };
  std::ranges::stable_sort(timings, {}, row_of);
  const std::string& main_step = stage_of(run.stage).name;
  Table table;
  if (by_step) table.columns.push_back({"stage"});
  table.add_numbers({"M"});
  const auto keys = std::ssize(table.columns);
  for (const ProfiledTier& tier : run.tiers) {
    const auto own = std::ranges::find(timings, tier.name, &Timing::tier);
    if (own == timings.end()) continue;
    tiers.push_back(tier.name);
    const bool needs_stage = stages.size() > 1 && !by_step && (*own)->stage != main_step;
    table.add_numbers({needs_stage ? fmt::format("{} ({})", tier.name, (*own)->stage) : tier.name});
  }
  // Side by side, more tiers than this would split the table.
  constexpr size_t most_columns = 5;
  const auto rows = group_neighbours(timings, row_of);
  const bool tiers_as_rows = !by_step && tiers.size() > most_columns && rows.size() <= 12;
  for (const auto& alike : rows) {
    std::vector<Cell>& row = table.rows.emplace_back(table.columns.size(), Cell{absent});
    for (const Timing* const* each : alike) {
      const Timing& timing = **each;
      if (by_step) row[0] = {timing.stage};
      row[keys - 1] = {std::to_string(timing.batch_size)};
      row.at(keys + (std::ranges::find(tiers, timing.tier) - tiers.begin())) = time_cell(timing, tiers_as_rows);
      if (is_compared(timing)) add_once(baselines, timing.baseline);
    }
  }
  const std::string speedup =
      baselines.empty() ? ""
      : baselines.size() == 1
          ? fmt::format(" (speed-up over {})", baselines.front())
          : fmt::format(" (speed-up over the first of {} at that stage and size)", join(baselines, ", "));
  const std::string which = stages.size() > 1 ? main_step + " unless named" : stages.front();
  document.paragraph(fmt::format("{}, in microseconds{}:", by_step ? "Each stage" : "Stage " + which, speedup));
  document.table(tiers_as_rows ? transposed(table, {"tier, at M =", Content::prose}) : table);
}

// Tier by tier, each at the widest step that it was timed for, or at all of them if they are separate.
std::vector<const Timing*> widest_timings(const ProfileRun& run, Method method) {
  std::vector<const Timing*> widest;
  for (const ProfiledTier& tier : run.tiers) {
    for (const std::string& stage : stages_from(run, {})) {
      const size_t before = widest.size();
      std::ranges::copy_if(timings_of(run, stage, method), std::back_inserter(widest),
                           [&](const Timing* timing) { return timing->tier == tier.name; });
      if (widest.size() > before && !has_separate_steps(run.stage)) break;
    }
  }
  return widest;
}

// Tiers that all stop after the first step of a pair are compared there, and not with the built-in second behind them.
std::vector<const Timing*> timings_that_matter(const ProfileRun& run, Method method) {
  std::vector<const Timing*> widest = widest_timings(run, method);
  const std::optional<StepPair>& pair = stage_of(run.stage).pair;
  if (!pair) return widest;
  const std::vector<const Timing*> first = timings_of(run, pair->first, method);
  const bool all_stop = std::ranges::all_of(widest, [&](const Timing* timing) {
    return std::ranges::find(run.tiers, timing->tier, &ProfiledTier::name)->stage == pair->first;
  });
  return all_stop && !first.empty() ? first : widest;
}

void add_kernels(Document& document, const ProfileRun& run) {
  const std::vector<const Timing*> spans = widest_timings(run, Method::span);
  if (spans.empty()) return;
  document.heading(2, "Kernels of a call");
  Table names = empty_kernel_table();
  for (const auto& group : group_neighbours(spans, [](const Timing* span) { return tier_and_step(*span); })) {
    std::vector<KernelsAt> calls;
    for (const Timing* const* span : group) calls.push_back({(*span)->batch_size, (*span)->kernels});
    add_kernel_rows(names, tier_and_step(**group.front()), calls);
  }
  document.table(std::move(names));
  document.paragraph("Under PDL a kernel starts early and waits, so durations overlap and do not add up.");
  document.table(kernel_times_table(spans));
}

void add_intervals(Document& document, const ProfileRun& run, Method method) {
  document.heading(2, "Spreads, intervals and verdicts, " + method_text(method));
  for (const std::string& stage : stages_of(run)) {
    Table table{{{"tier"}, {"stage"}}, {}, true};
    table.add_numbers({"M", "median (µs)", "samples", "speed-up", "99.5% interval"});
    table.columns.push_back({"verdict"});
    const std::vector<const Timing*> timings = timings_of(run, stage, method);
    for (const std::string& tier : tiers_of(run, stage, method)) {
      for (const Timing* timing : timings) {
        if (timing->tier != tier) continue;
        table.rows.push_back({{tier},
                              {stage},
                              {std::to_string(timing->batch_size)},
                              {median_and_spread(*timing)},
                              {std::to_string(timing->samples)},
                              {is_compared(*timing) ? ratio_text(*timing->speedup) + "x" : absent},
                              {interval_text(timing->speedup_interval)},
                              timing->baseline == tier ? Cell{"baseline"} : speed_cell(timing->verdict)});
      }
    }
    document.table(std::move(table));
  }
}

void add_limits(Document& document, const ProfileRun& run, Method method) {
  Table table = limits_table(widest_timings(run, method));
  if (table.rows.empty()) return;
  document.heading(2, "Against the card's ceilings, " + method_text(method));
  document.paragraph(fmt::format("{}Bytes count as read from memory, so data in the L2 can pass 100%.",
                                 has_separate_steps(run.stage) ? "" : "Each tier's widest stage. "));
  document.table(std::move(table));
}

void add_dispatch(Document& document, const Dispatch& dispatch) {
  document.paragraph(
      fmt::format("Stage {}, {}: {}.", dispatch.stage, method_text(dispatch.method), crossovers_text(dispatch)));
  if (!dispatch.crossovers.empty()) document.code("--tiers " + shell_quoted(dispatch.tiers));
}

void add_choices(Document& document, const ProfileRun& run) {
  const std::vector<Dispatch> dispatches = best_dispatches(run);
  if (!dispatches.empty()) document.heading(2, "Which tier at which batch size");
  for (const Dispatch& dispatch : dispatches) add_dispatch(document, dispatch);
  std::vector<std::string> reversals;
  for (const std::string& stage : stages_of(run)) {
    std::ranges::copy(rank_reversals(run, stage, tiers_of(run, stage, Method::behind_producer)),
                      std::back_inserter(reversals));
  }
  if (reversals.empty()) return;
  document.heading(2, "Where the methods rank tiers differently");
  if (const size_t all = reversals.size(); all > most_reversals) {
    reversals.resize(most_reversals);
    reversals.push_back(fmt::format("And {}.", counted(static_cast<int64_t>(all - most_reversals), "more pair")));
  }
  document.list(std::move(reversals));
}

void add_notes(Document& document, const ProfileRun& run) {
  Remarks remarks;
  for (const ProfiledTier& tier : run.tiers) {
    for (const std::string& note : tier.notes) remarks.add(tier.name, note);
  }
  std::vector<std::string> lines = remarks.lines();
  if (!run.timings.empty()) {
    std::string medians = "Times are medians, and ± is half the distance between the quartiles.";
    if (std::ranges::any_of(run.timings, is_noisy)) {
      medians += fmt::format(" ~ marks a time whose quartiles are over {:g}% apart.", 100 * noisy_spread);
    }
    lines.push_back(medians);
  }
  if (std::ranges::any_of(run.timings, is_compared)) {
    lines.emplace_back(
        "A tier is faster or slower if its 99.5% interval excludes 1 and it differs by at least 1%; else it shows as "
        "the same. Spans, and times from fewer than 9 rounds (see --rounds), get no verdict.");
  }
  if (lines.empty()) return;
  document.heading(2, "Notes");
  document.list(std::move(lines));
}

std::string method_title(Method method) {
  return (method == Method::host_clock ? "CPU, " : "GPU, ") + method_text(method);
}

// The method that is nearest to serving.
void add_summary(Document& document, const ProfileRun& run, const Environment& environment) {
  std::vector<std::string> facts = run_facts(run);
  facts.push_back("Hardware: " + hardware_text(environment));
  std::vector<TierOutcome> not_run, failed;
  for (const ProfiledTier& tier : run.tiers) {
    if (tier.verdict != Verdict::pass)
      (has_failed(tier) ? failed : not_run).push_back(static_cast<const TierOutcome&>(tier));
  }
  if (!not_run.empty()) facts.push_back(not_run_line(not_run));
  const std::vector<Method> leading = leading_methods(run);
  // The steps of one tier may be timed in different ways, and none can be left out.
  const bool shows_both = leading.size() > 1 && stage_of(run.stage).is_composite();
  if (leading.size() > 1 && !shows_both) {
    std::vector<std::string> on_cpu;
    for (const Timing* timing : widest_timings(run, leading.back())) add_once(on_cpu, timing->tier);
    facts.push_back("Timed on the CPU, under --details: " + join(on_cpu, ", "));
  }
  document.list(std::move(facts));
  for (const std::string& warning : run.warnings) document.paragraph("Warning: " + warning, Tone::bad);
  add_reasons(document, failed);
  if (leading.empty()) return document.paragraph("Nothing was timed.", Tone::caution);

  const Method method = leading.front();
  const std::vector<const Timing*> timings = timings_that_matter(run, method);
  document.heading(2, method_title(method) + (method == Method::host_clock ? "" : ", " + conditions_text(run)));
  add_times(document, run, timings);
  if (shows_both) {
    document.heading(2, "By the host clock");
    add_times(document, run, widest_timings(run, leading.back()));
  }
  if (std::ranges::any_of(timings, [](const Timing* timing) { return is_noisy(*timing); }))
    document.paragraph(fmt::format("~ marks a time whose quartiles are over {:g}% apart.", 100 * noisy_spread));
  if (std::ranges::any_of(timings, [](const Timing* timing) { return is_compared(*timing) && !timing->verdict; }))
    document.paragraph(
        "These speed-ups have no verdict, which needs 9 rounds of a chain or the host clock: see --rounds.",
        Tone::caution);
  const std::vector<std::string> shown = stages_among(timings, run);
  if (shown.empty() || (shown.size() > 1 && has_separate_steps(run.stage))) return;
  for (const Dispatch& dispatch : best_dispatches(run)) {
    if (dispatch.method == method && dispatch.stage == shown.back()) add_dispatch(document, dispatch);
  }
}

void add_details(Document& document, const ProfileRun& run, const Sections& own) {
  std::vector<std::string> facts = gpu_timing_facts(run);
  facts.insert(facts.end(), own.timing_conditions.begin(), own.timing_conditions.end());
  document.list(std::move(facts));
  if (std::ranges::any_of(run.tiers, [](const ProfiledTier& tier) { return tier.verdict != Verdict::pass; })) {
    document.heading(2, "Tiers that were not timed");
    add_reasons(document, {run.tiers.begin(), run.tiers.end()});
  }
  for (const Method method : methods_by_preference) {
    if (std::ranges::count(run.timings, method, &Timing::method) == 0) continue;
    document.heading(2, method_title(method));
    document.paragraph(method_meaning(method));
    if (has_separate_steps(run.stage)) {
      add_times(document, run, widest_timings(run, method));
    } else {
      for (const std::string& stage : stages_of(run)) add_times(document, run, timings_of(run, stage, method));
    }
  }
  add_choices(document, run);
  for (const Method method : leading_methods(run)) add_intervals(document, run, method);
  for (const Method method : leading_methods(run)) add_limits(document, run, method);
  add_kernels(document, run);
  document.append(own.details);
  add_notes(document, run);
}

void add_closing(Document& document, const ProfileResults& results) {
  std::vector<TierOutcome> tiers;
  std::vector<std::string> timed, others;
  bool compares = false;
  for (const ProfileRun& run : results.runs) {
    tiers.insert(tiers.end(), run.tiers.begin(), run.tiers.end());
    for (const ProfiledTier& tier : run.tiers) add_once(tier.verdict == Verdict::pass ? timed : others, tier.name);
    compares |= std::ranges::any_of(run.timings, is_compared);
  }
  std::vector<Paragraph> lines;
  const std::string stage = results.runs.empty() ? "" : results.runs.front().stage;
  if (compares) lines.push_back({not_a_serving_gain(stage)});
  if (const std::string limit = report_of(stage).wording().limit_of_times; !limit.empty()) lines.push_back({limit});
  lines.push_back({"router-profile does not check outputs: router-verify does. --details prints the rest."});
  lines.push_back(verdict_line(fmt::format("{}: {} timed{}", command_title("router-profile", stage), timed.size(),
                                           others.empty() ? "" : fmt::format(", {} not", others.size())),
                               tiers, 0));
  document.closing(std::move(lines));
}

// The runs of one fixture under several conditions, side by side.
void add_conditions(Document& document, const std::vector<const ProfileRun*>& runs) {
  const std::vector<Method> leading = leading_methods(*runs.front());
  if (leading.empty() || leading.front() == Method::host_clock) return;
  document.heading(1, fmt::format("{}: {}, under each condition", command_title("router-profile", runs.front()->stage),
                                  runs.front()->fixture.name));
  document.paragraph(fmt::format("In microseconds, {}:", method_text(leading.front())));
  Table table{{{"tier"}, {"stage"}, {"M", Content::numbers}}};
  for (const ProfileRun* run : runs) table.columns.push_back({conditions_text(*run), Content::numbers});
  for (const Timing* first : widest_timings(*runs.front(), leading.front())) {
    std::vector<Cell> row = {{first->tier}, {first->stage}, {std::to_string(first->batch_size)}};
    for (const ProfileRun* run : runs) {
      const Timing* timing = run->find(first->tier, first->stage, first->method, first->batch_size);
      row.push_back(timing != nullptr ? time_cell(*timing) : Cell{absent});
    }
    table.rows.push_back(std::move(row));
  }
  document.table(std::move(table));
}

}  // namespace

Document profile_report(const ProfileResults& results) {
  Document document, details;
  const auto fixture = [](const ProfileRun& run) { return std::pair(run.fixture.name, run.fixture.hash); };
  for (const auto& runs : group_neighbours(results.runs, fixture)) {
    if (runs.size() > 1) add_conditions(document, runs);
    for (const ProfileRun* run : runs) {
      const std::string title = run->fixture.name + (runs.size() > 1 ? ", " + conditions_text(*run) : "");
      document.heading(1, command_title("router-profile", run->stage) + ": " + title);
      const Sections own = report_of(run->stage).profile_sections(*run);
      add_summary(document, *run, results.environment);
      document.append(own.summary);
      if (results.runs.size() > 1) details.heading(1, title);
      add_details(details, *run, own);
    }
  }
  add_provenance(details, results.environment, results.command);
  document.details(details);
  add_closing(document, results);
  return document;
}

}  // namespace routerlab
