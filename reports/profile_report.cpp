#include "reports/profile_report.h"

#include <set>

#include "core/names.h"
#include "reports/fixture_report.h"
#include "reports/kernel_table.h"
#include "reports/sections.h"

namespace routerlab {
namespace {

struct MethodText {
  Method method;
  const char* title;
  const char* meaning;
  bool folded;
};

constexpr std::array<MethodText, 4> methods = {{
    {Method::behind_producer, "GPU, behind a producer",
     "What a call adds to a CUDA graph in which a kernel has just written its input, as in a model.", false},
    {Method::back_to_back, "GPU, back to back",
     "Calls that follow each other in a CUDA graph. They can overlap more than they would in a model.", true},
    {Method::span, "GPU, kernel spans", "From the start of a call's first kernel to the end of its last, by CUPTI.",
     true},
    {Method::host_clock, "CPU, by the host clock", "Wall time of a call. Not comparable with GPU times.", false},
}};

// Between the quartiles, as a share of the median.
constexpr double noisy_spread = 0.1;

bool is_noisy(const Timing& timing) {
  return timing.upper_quartile_us - timing.lower_quartile_us > noisy_spread * timing.median_us;
}

Cell time_cell(const Timing& timing) {
  const int decimals = timing.median_us < 100 ? 2 : timing.median_us < 1000 ? 1 : 0;
  std::string text = fmt::format("{}{:.{}f}", is_noisy(timing) ? "~" : "", timing.median_us, decimals);
  if (timing.speedup && timing.baseline != timing.tier) text += fmt::format(" ({:.2f}x)", *timing.speedup);
  return {text};
}

// In the order that the user gave.
std::vector<std::string> tiers_in(const std::vector<Timing>& timings, const ProfileRun& run) {
  std::vector<std::string> names;
  for (const Timing& timing : timings) {
    if (std::ranges::find(names, timing.tier) == names.end()) names.push_back(timing.tier);
  }
  std::ranges::stable_sort(names, {}, [&](const std::string& name) {
    return std::ranges::find(run.tiers, name, &ProfiledTier::name) - run.tiers.begin();
  });
  return names;
}

std::vector<std::string> baselines_of(const std::vector<Timing>& timings) {
  std::set<std::string> names;
  for (const Timing& timing : timings) {
    if (timing.speedup && timing.baseline != timing.tier) names.insert(timing.baseline);
  }
  return {names.begin(), names.end()};
}

void add_times(Document& document, const std::vector<Timing>& timings, const std::vector<std::string>& tiers) {
  const std::vector<std::string> baselines = baselines_of(timings);
  const bool baseline_varies = baselines.size() > 1;
  Table table{{{"M", Content::numbers}}};
  for (const std::string& tier : tiers) table.columns.push_back({tier, Content::numbers});
  if (baseline_varies) table.columns.push_back({"baseline"});
  for (const auto& group : group_neighbours(timings, [](const Timing& timing) { return timing.batch_size; })) {
    std::vector<Cell> row(table.columns.size(), {absent});
    row[0] = {std::to_string(group.front()->batch_size)};
    for (const Timing* timing : group) {
      row[1 + (std::ranges::find(tiers, timing->tier) - tiers.begin())] = time_cell(*timing);
      if (baseline_varies && timing->speedup) row.back() = {timing->baseline};
    }
    table.rows.push_back(std::move(row));
  }
  const std::string speedup =
      baselines.empty() ? ""
                        : fmt::format(" (speed-up over {})", baseline_varies ? "the row's baseline" : baselines[0]);
  document.paragraph(fmt::format("Stage {}, in microseconds{}:", name_of(timings.front().stage), speedup));
  document.table(std::move(table));
}

void add_kernels(Document& document, const std::vector<Timing>& timings, const std::vector<std::string>& tiers) {
  Table table = empty_kernel_table();
  for (const std::string& tier : tiers) {
    std::vector<KernelsAt> calls;
    for (const Timing& timing : timings) {
      if (timing.tier == tier) calls.push_back({timing.batch_size, timing.kernels});
    }
    add_kernel_rows(table, tier, calls);
  }
  document.table(std::move(table));
}

void add_method(Document& document, const ProfileRun& run, const MethodText& text) {
  if (std::ranges::count(run.timings, text.method, &Timing::method) == 0) return;
  document.blocks.emplace_back(Heading{2, text.title, text.folded});
  document.paragraph(text.meaning);
  for (const Stage stage : {Stage::logits, Stage::gate, Stage::route}) {
    std::vector<Timing> timings = by_batch_size(run.timings);
    std::erase_if(timings, [&](const Timing& timing) { return timing.method != text.method || timing.stage != stage; });
    if (timings.empty()) continue;
    const std::vector<std::string> tiers = tiers_in(timings, run);
    add_times(document, timings, tiers);
    if (text.method == Method::span) add_kernels(document, timings, tiers);
  }
}

std::string gpu_conditions(const ProfileRun& run) {
  // Gates read no weights.
  if (run.weight_copies == 0) return fmt::format("GPU timing: PDL {}", run.pdl ? "on" : "off");
  return fmt::format("GPU timing: {} weights ({} {} in rotation, {:.1f} MiB{}), PDL {}",
                     run.cold_weights ? "cold" : "warm", run.weight_copies, run.weight_copies == 1 ? "copy" : "copies",
                     static_cast<double>(run.rotation_bytes) / (1 << 20),
                     run.cold_weights ? "" : ", under twice the L2", run.pdl ? "on" : "off");
}

void add_notes(Document& document, const ProfileRun& run) {
  Remarks remarks;
  for (const ProfiledTier& tier : run.tiers) {
    for (const std::string& note : tier.notes) remarks.add(tier.name, note);
  }
  std::vector<std::string> lines = remarks.lines();
  if (!run.timings.empty()) {
    std::string medians = "Times are medians.";
    if (std::ranges::any_of(run.timings, is_noisy)) {
      medians += fmt::format(" ~ marks one whose quartiles are over {:g}% apart.", 100 * noisy_spread);
    }
    lines.push_back(medians + " router-profile does not check outputs: router-verify does.");
    if (!baselines_of(run.timings).empty()) {
      lines.emplace_back(
          "A speed-up is that of the router alone, which is a small part of a model's step. It is not a "
          "gain in serving.");
    }
  }
  if (lines.empty()) return;
  document.heading(2, "Notes");
  document.list(std::move(lines));
}

void add_run(Document& document, const ProfileRun& run, const Environment& environment) {
  document.heading(1, "router-profile: " + run.fixture.name);
  std::vector<std::string> facts = fixture_facts(run.fixture);
  facts.push_back("Hardware: " + hardware_text(environment));
  if (std::ranges::any_of(run.timings, [](const Timing& timing) { return timing.method != Method::host_clock; })) {
    facts.push_back(gpu_conditions(run));
  }
  facts.push_back(fmt::format("Logits: {}, unless a tier sets its own type", name_of(run.logits_dtype)));
  document.list(std::move(facts));
  if (run.timings.empty()) document.paragraph("Nothing was timed.", Tone::caution);
  if (std::ranges::any_of(run.tiers, [](const ProfiledTier& tier) { return tier.verdict != Verdict::pass; })) {
    document.heading(2, "Tiers that were not timed");
    add_reasons(document, {run.tiers.begin(), run.tiers.end()});
  }
  for (const MethodText& text : methods) add_method(document, run, text);
  add_notes(document, run);
}

}  // namespace

Document profile_report(const ProfileResults& results) {
  Document document;
  for (const ProfileRun& run : results.runs) add_run(document, run, results.environment);
  add_provenance(document, results.environment, results.command);
  return document;
}

}  // namespace routerlab
