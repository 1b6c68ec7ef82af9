#include "stages/layout/report/report.h"

#include <algorithm>

#include "core/support/names.h"
#include "reports/pages/sections.h"
#include "stages/layout/info.h"
#include "stages/layout/report/file_form.h"
#include "stages/layout/report/load_report.h"

namespace routerlab {
namespace {

std::string padding_cost(int padded, int hidden) { return fmt::format("+{:.1f}%", 100.0 * (padded - hidden) / hidden); }

std::string ranks_fact(const Parallelism& parallelism) {
  std::vector<std::string> placements;
  for (const Placement placement : parallelism.placements) placements.push_back(name_of(placement));
  return fmt::format("Ranks, as slices of one device: {}, of which {} tokens; experts placed {}",
                     format_number_list(parallelism.ranks),
                     parallelism.data_ranks == 0   ? "all hold"
                     : parallelism.data_ranks == 1 ? "one holds"
                                                   : fmt::format("up to {} hold", parallelism.data_ranks),
                     join(placements, " and "));
}

std::string rows_fact(const Parallelism& parallelism, int hidden) {
  const int padded = parallelism.padded_hidden;
  const int64_t bytes = (int64_t{padded} - hidden) * size_of(parallelism.activation_dtype);
  return fmt::format("Rows: {}, {}, for {}", name_of(parallelism.activation_dtype),
                     padded == hidden ? "with no padding"
                                      : fmt::format("padded from {} to {} ({}, {} bytes a row)", hidden, padded,
                                                    padding_cost(padded, hidden), with_commas(bytes)),
                     name_of(parallelism.backend));
}

// What is amiss whatever the tiers do.
void add_obstacles(Sections& sections, const LayoutRun& run) {
  std::vector<std::string> lines;
  for (const Padding& padding : run.paddings) {
    if (padding.backend == run.parallelism.backend && !padding.obstacle.empty())
      add_once(lines, fmt::format("{} does not fit: {}", name_of(padding.backend), padding.obstacle));
  }
  sections.summary.list(std::move(lines));
  if (!run.routing_faults.empty()) sections.details.heading(2, "Faults of the routing");
  sections.details.list(run.routing_faults);
}

void add_paddings(Document& document, const LayoutRun& run, int hidden) {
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

std::string exchange_text(const LayoutRun& run, int hidden) {
  if (hidden == 0) return "No rows were moved: the fixture has no hidden states.";
  if (run.exchange_sizes.empty()) return "No rows were moved: every batch size is too large for that.";
  return fmt::format("Rows were moved at M = {}.", batch_sizes_text(run.exchange_sizes));
}

void add_coverage(Document& document, const VerifyRun& run, const LayoutRun& layout) {
  Remarks remarks;
  for (const TierResult& tier : run.tiers) {
    const LayoutTierDetails own = LayoutTierDetails::of(tier.details);
    if (!own.tables.empty() && own.tables.size() < outputs_of(LayoutStep::layout).size())
      remarks.add(tier.name, fmt::format("Returns only {}.", join(own.tables, ", ")));
    if (own.round_trip_hash.empty()) continue;
    if (own.steps.size() < stage_of(run.stage).steps.size())
      remarks.add(tier.name, "Ran with the built-in dispatch or combine.");
    remarks.add(tier.name, fmt::format("The round trips hash to {}.", own.round_trip_hash));
  }
  document.heading(2, "Tables and round trips");
  document.paragraph(
      fmt::format("Tables were checked at M = {}, on the fixture's ids and with -1s, repeats and skew. {}",
                  batch_sizes_text(layout.batch_sizes), exchange_text(layout, run.fixture.spec.hidden)));
  document.list(remarks.lines());
}

class LayoutReport final : public StageReport {
 public:
  std::vector<Figure> figures(Place place) const override {
    return {{place == Place::csv ? "max_share_of_tolerance" : "combine's share\nof tolerance", "max_share_of_tolerance",
             Figure::Kind::share, "max_share_of_tolerance"}};
  }

  std::vector<std::string> facts(const FixtureSummary& fixture, const Details& details) const override {
    const LayoutRun run = LayoutRun::of(details);
    if (run.parallelism.ranks.empty()) return {};  // a shard had none of this fixture
    std::vector<std::string> lines = {"Routing: " + (run.routing == "reference" ? "the FP64 reference's" : run.routing),
                                      ranks_fact(run.parallelism)};
    if (fixture.spec.hidden > 0) lines.push_back(rows_fact(run.parallelism, fixture.spec.hidden));
    return lines;
  }

  Wording wording() const override {
    return {.shows_rule = true,
            .reference = "the reference",
            .limit_of_times = "Times are for one rank's batch of M tokens, and hold no communication."};
  }

  Sections verify_sections(const VerifyRun& run) const override {
    const LayoutRun layout = LayoutRun::of(run.details);
    Sections sections;
    add_obstacles(sections, layout);
    add_paddings(sections.details, layout, run.fixture.spec.hidden);
    add_coverage(sections.details, run, layout);
    return sections;
  }

  Sections profile_sections(const ProfileRun& run) const override {
    const LayoutRun layout = LayoutRun::of(run.details);
    Sections sections;
    add_obstacles(sections, layout);
    if (layout.load) {
      const RunLoad load{*layout.load, run.fixture, layout.parallelism};
      sections.summary.paragraph(imbalance_line(load));
      add_load(sections.details, load);
    }
    return sections;
  }

  std::vector<Picture> pictures(const ProfileResults& results) const override {
    std::vector<RunLoad> loads;
    for (const ProfileRun& run : results.runs) {
      const LayoutRun layout = LayoutRun::of(run.details);
      if (layout.load) loads.push_back({*layout.load, run.fixture, layout.parallelism});
    }
    if (loads.empty()) return {};
    return {{"load.svg", load_picture(loads)}};
  }

  // Tables are right or wrong.
  std::optional<Figure> case_error(const std::string& /*step*/, const std::vector<Details>& /*tiers*/) const override {
    return std::nullopt;
  }

  // A verification may have had other ranks, placements, rows or steps, and moves no rows at its largest sizes.
  bool verifies(const VerifyRun& verified, const TierResult& tier, const ProfileRun& timed,
                const Timing& timing) const override {
    const LayoutRun run = LayoutRun::of(verified.details);
    const Parallelism &checked = run.parallelism, wanted = LayoutRun::of(timed.details).parallelism;
    const auto passed = [&](const Check& check) {
      return std::ranges::any_of(tier.checks,
                                 [&](auto& one) { return one.check == check && one.verdict == Verdict::pass; });
    };
    const auto ranks = static_cast<int64_t>(timing.details.number("ranks").value_or(0));
    const auto is_timed = [&](Placement one) { return ranks == 1 || name_of(one) == timing.details.text("placement"); };
    const bool has_ranks =
        std::ranges::count(checked.ranks, ranks) > 0 && std::ranges::any_of(checked.placements, is_timed);
    const bool has_rows = checked.activation_dtype == wanted.activation_dtype &&
                          checked.padded_hidden == wanted.padded_hidden &&
                          std::ranges::count(run.exchange_sizes, timing.batch_size) > 0;
    const std::string step = step_in(timing.stage);
    if (step == name_of(LayoutStep::layout)) return has_ranks && passed(checks::tables);
    if (step == name_of(LayoutStep::dispatch)) return has_ranks && has_rows && passed(checks::tokens);
    return has_rows && passed(checks::round_trip);  // combine does not know of ranks
  }

  std::string file_format() const override { return "routerlab-layout"; }
  void to_file(Json& file) const override { to_layout_file(file); }
  void from_file(Json& file) const override { from_layout_file(file); }
};

}  // namespace

const StageReport& layout_report() {
  static const LayoutReport report;
  return report;
}

}  // namespace routerlab
