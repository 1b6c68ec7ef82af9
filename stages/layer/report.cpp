#include "stages/layer/report.h"

#include <set>

#include "core/model/expert_placement.h"
#include "core/support/names.h"
#include "reports/files/file_json.h"
#include "reports/pages/profile/timing_text.h"
#include "reports/pages/sections.h"
#include "stages/layer/results.h"

namespace routerlab::layer {
namespace {

constexpr std::array all_factors = {Factor::batch, Factor::run, Factor::ranks};

// The other steps only move rows or list them, and their judges allow no other bits.
bool has_bits(Step step) { return step != Step::layout && step != Step::dispatch && step != Step::align; }

Cell factor_cell(const LayerDetails& tier, Factor factor, Step step) {
  if (const Dependence* found = tier.find(factor, step)) {
    return {factor == Factor::run ? fmt::format("{} outputs", found->distinct_outputs)
            : found->share > 0    ? share_text(found->share) + " differ"
                                  : "differs",
            Tone::caution};
  }
  const bool follows_a_change = step == Step::combine && tier.find(factor, Step::experts) != nullptr;
  const bool is_known = tier.compared.contains(name_of(factor)) && !tier.is_hidden(step) && !follows_a_change;
  return {!has_bits(step) ? "" : is_known ? "same" : absent};
}

Table steps_table(const LayerDetails& tier) {
  Table table{{{"step"}, {"tier", Content::prose}, {"on"}}};
  if (!tier.compared.empty()) {
    for (const char* title : {"other batch", "other run", "other ranks"}) table.columns.push_back({title});
  }
  for (const StepResult& one : tier.steps) {
    const bool is_wrong = tier.wrong_step == one.step;
    std::vector<Cell>& row = table.rows.emplace_back();
    row = {{name_of(one.step) + (is_wrong ? " (wrong)" : ""), is_wrong ? Tone::bad : Tone::plain},
           {one.tier},
           {name_of(one.device)}};
    for (const Factor factor : all_factors) {
      if (!tier.compared.empty()) row.push_back(factor_cell(tier, factor, one.step));
    }
  }
  return table;
}

// "experts (vllm-ogs): rms error 3.3e-3 of the output's rms, over 1,024 rows; the same bits at every M"
std::string experts_line(const LayerDetails& tier, const std::string& name) {
  std::vector<std::string> steady;
  for (const Factor factor : all_factors) {
    if (factor_cell(tier, factor, Step::experts).text == "same") steady.push_back(tier.compared.at(name_of(factor)));
  }
  return fmt::format("experts ({}): rms error {} of the output's rms, over {}{}", name, error_text(*tier.rms_error),
                     counted(tier.rows_judged, "row"), steady.empty() ? "" : "; the same bits " + join(steady, "; "));
}

std::vector<std::string> lines_of(const TierResult& result, const LayerDetails& tier) {
  std::vector<std::string> lines;
  for (const StepResult& one : tier.steps) {
    if (one.step == Step::experts && tier.rms_error) lines.push_back(experts_line(tier, one.tier));
  }
  if (!tier.against_recording.empty()) lines.push_back(tier.against_recording);
  if (tier.processes == 0 || result.verdict == Verdict::crashed) return lines;
  std::vector<std::string> verdicts;
  for (int rank = 0; rank < std::min(tier.processes, max_ranks); ++rank) {
    const char* verdict = std::ranges::count(tier.wrong_ranks, rank) > 0 ? "fail"
                          : tier.wrong_step                              ? "stopped"
                                                                         : "pass";
    verdicts.push_back(fmt::format("{} {}", rank, verdict));
  }
  lines.push_back("The values on each rank: " + join(verdicts, ", "));
  return lines;
}

std::string spread_of(const Timing& timing) {
  return fmt::format("{:g} {}", timing.details.number("ranks").value_or(1), timing.details.text("placement"));
}

// Of each step's time by the method that is nearest to serving. Nothing if a step has none.
std::optional<double> sum_of_steps(const ProfileRun& run, const ProfiledTier& tier, const Timing& like) {
  double sum = 0;
  for (const StepResult& step : LayerDetails::of(tier.details).steps) {
    const Timing* best = nullptr;
    const auto rank_of = [](const Timing* timing) { return std::ranges::find(methods_by_preference, timing->method); };
    for (const Timing& timing : run.timings) {
      if (timing.tier == tier.name && timing.batch_size == like.batch_size &&
          timing.details.text("step") == name_of(step.step) && spread_of(timing) == spread_of(like) &&
          (best == nullptr || rank_of(&timing) < rank_of(best)))
        best = &timing;
    }
    if (best == nullptr) return std::nullopt;
    sum += best->median_us;
  }
  return sum;
}

Table sums_table(const ProfileRun& run) {
  Table table{{{"ranks"}, {"M", Content::numbers}}};
  std::vector<const ProfiledTier*> tiers;
  for (const ProfiledTier& tier : run.tiers) {
    if (tier.verdict != Verdict::pass) continue;
    tiers.push_back(&tier);
    table.add_numbers({tier.name});
  }
  std::set<std::pair<std::string, int64_t>> shown;
  for (const Timing& timing : run.timings) {
    const std::string ranks = spread_of(timing);
    if (!shown.emplace(ranks, timing.batch_size).second) continue;
    std::vector<Cell>& row = table.rows.emplace_back(std::vector<Cell>{{ranks}, {std::to_string(timing.batch_size)}});
    for (const ProfiledTier* tier : tiers) {
      const std::optional<double> sum = sum_of_steps(run, *tier, timing);
      row.push_back({sum ? microseconds_text(*sum) : absent});
    }
  }
  return table;
}

class LayerReport : public StageReport {
 public:
  std::vector<Figure> figures(Place /*place*/) const override {
    return {{"rms\nerror", "rms_error"}, {"share of\ntolerance", "max_share_of_tolerance", Figure::Kind::share}};
  }

  std::vector<std::string> facts(const FixtureSummary& /*fixture*/, const Details& run) const override {
    if (!run.number("dp")) return {};  // a shard had none of this fixture
    const auto number = [&](const char* key) { return run.number(key).value_or(0); };
    const std::string spread = fmt::format(" as {}, {}, with tokens on up to {:g}",
                                           number("processes") > 0 ? "processes" : "slices of one device",
                                           run.text("placement"), number("dp"));
    return {"Norm: " +
                (run.text("norm").empty() ? "none, since the fixture starts at its hidden states" : run.text("norm")),
            "Experts: " + run.text("experts"),
            fmt::format("Ranks: {}{}; blocks of {:g}", run.text("ep"), run.text("ep") == "1" ? "" : spread,
                        number("block_size"))};
  }

  Wording wording() const override {
    return {.shows_rule = true,
            .accuracy_legend =
                "The rms error is the experts'. A share of tolerance over 1 fails, and is the largest of any step.",
            .limit_of_times =
                "M is over all ranks, and each step is timed alone on its busiest rank. Slices send nothing."};
  }

  Sections verify_sections(const VerifyRun& run) const override {
    Sections sections;
    Table errors{{{"tier", Content::prose}, {"step"}, {"errors", Content::prose}}};
    for (const TierResult& result : run.tiers) {
      const LayerDetails tier = LayerDetails::of(result.details);
      if (result.cases_run == 0 && result.verdict != Verdict::crashed) continue;
      if (run.tiers.size() > 1) sections.summary.paragraph(result.name + ":");
      sections.summary.table(steps_table(tier));
      sections.summary.list(lines_of(result, tier));
      for (const StepResult& one : tier.steps) {
        const std::string text = report_of(name_of(one.step)).cost_text(one.errors);
        if (!text.empty()) errors.rows.push_back({{result.name}, {name_of(one.step)}, {text}});
      }
    }
    if (!errors.rows.empty())
      sections.details.heading(2, "Each step's errors on its worst rank, at the largest batch size");
    sections.details.table(std::move(errors));
    return sections;
  }

  Sections profile_sections(const ProfileRun& run) const override {
    Sections sections;
    if (run.timings.empty()) return sections;
    sections.summary.paragraph(
        "The sum of the steps, in microseconds. Experts that make their own tables repeat align's work:");
    sections.summary.table(sums_table(run));
    std::vector<std::string> lineups;
    for (const ProfiledTier& tier : run.tiers) {
      std::vector<std::string> seats;
      for (const StepResult& one : LayerDetails::of(tier.details).steps)
        seats.push_back(name_of(one.step) + "=" + one.tier);
      if (tier.verdict == Verdict::pass) lineups.push_back(fmt::format("{} is {}", tier.name, join(seats, ", ")));
    }
    sections.summary.list(std::move(lineups));
    return sections;
  }

  void from_file(Json& file) const override {
    for (Json* run : runs_in(file)) {
      for (Json* tier : items_of(*run, "tiers")) LayerDetails::of(Details::of(*tier));
    }
  }

  std::vector<Check> essential_checks() const override { return {check_of(Step::experts)}; }
};

}  // namespace

const StageReport& layer_report() {
  static const LayerReport report;
  return report;
}

}  // namespace routerlab::layer
