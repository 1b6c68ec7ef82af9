#include "reports/pull_request/speeds.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "core/support/names.h"
#include "reports/pages/fixture_report.h"
#include "reports/pages/profile/timing_text.h"
#include "reports/pages/sections.h"
#include "reports/print/printable.h"
#include "reports/print/svg.h"
#include "reports/pull_request/conclusion.h"

namespace routerlab {
namespace {

constexpr size_t most_size_columns = 10;

// One step of one contest.
struct Heat {
  const Contest* contest;
  std::vector<Bout> bouts;
  std::vector<std::string> traits;
  std::string name;  // the traits in which the heats differ
};

std::vector<Heat> heats_of(const std::vector<Contest>& contests) {
  std::vector<Heat> heats;
  for (const Contest& contest : contests) {
    const ProfileRun& run = *contest.run;
    for (const std::string& stage : contest.stages) {
      heats.push_back({&contest,
                       bouts_of(contest, stage, contest.method),
                       {contest.candidate.label, "over " + contest.baseline.label, run.fixture.name,
                        shape_text(run.fixture.spec, run.stage), hardware_name(contest), stage,
                        method_text(contest.method), conditions_text(run)}});
    }
  }
  for (size_t trait = 0; !heats.empty() && trait < heats.front().traits.size(); ++trait) {
    // A trait is named only if it tells apart two heats that are still alike.
    std::map<std::string, std::set<std::string>> values;
    for (const Heat& heat : heats) values[heat.name].insert(heat.traits[trait]);
    if (std::ranges::all_of(values, [](const auto& alike) { return alike.second.size() == 1; })) continue;
    for (Heat& heat : heats) heat.name += (heat.name.empty() ? "" : ", ") + heat.traits[trait];
  }
  return heats;
}

// Lower is worse, and what may not be claimed is worst.
double merit(const Bout& bout) { return bout.unverified ? 0 : bout.speedup ? bout.speedup->ratio : INFINITY; }

// Evenly from the first to the last, and the worst in place of its nearest.
std::vector<int64_t> sizes_to_show(const std::vector<Heat>& heats, size_t most) {
  std::map<int64_t, double> worst;
  for (const Heat& heat : heats) {
    for (const Bout& bout : heat.bouts) {
      double& known = worst.emplace(bout.batch_size, INFINITY).first->second;
      known = std::min(known, merit(bout));
    }
  }
  std::vector<int64_t> all, shown;
  for (const auto& entry : worst) all.push_back(entry.first);
  if (all.size() <= most) return all;
  for (size_t i = 0; i < most; ++i) shown.push_back(all[i * (all.size() - 1) / (most - 1)]);
  const int64_t kept = std::ranges::min(all, {}, [&](int64_t size) { return worst[size]; });
  *std::ranges::min_element(shown, {}, [&](int64_t size) { return std::abs(size - kept); }) = kept;
  return shown;
}

std::vector<std::string> peers_in(const Heat& heat) {
  std::vector<std::string> labels;
  for (const Bout& bout : heat.bouts) {
    if (bout.peer != nullptr) add_once(labels, bout.peer->label);
  }
  return labels;
}

Cell time_cell(const Timing* timing) { return {timing != nullptr ? microseconds_text(timing->median_us) : absent}; }

Table times_table(const Heat& heat, const std::vector<int64_t>& sizes) {
  const Contest& contest = *heat.contest;
  const bool claims = std::ranges::any_of(heat.bouts, [](const Bout& bout) { return bout.speedup.has_value(); });
  const std::vector<std::string> peers = claims ? peers_in(heat) : std::vector<std::string>();
  Table table;
  table.add_numbers({"tokens", contest.baseline.label + " (µs)", contest.candidate.label + " (µs)"});
  if (claims) table.add_numbers({peers.empty() ? "speed-up" : "speed-up over " + contest.baseline.label});
  if (peers.size() == 1) table.add_numbers({peers.front() + " (µs)", "speed-up over it"});
  if (peers.size() > 1) {
    table.columns.push_back({"quicker alternative"});
    table.add_numbers({"its time (µs)", "speed-up over it"});
  }
  for (const int64_t size : sizes) {
    const Bout& bout = *std::ranges::find(heat.bouts, size, &Bout::batch_size);
    std::vector<Cell>& row = table.rows.emplace_back(
        std::vector<Cell>{{std::to_string(size)}, time_cell(bout.baseline), time_cell(bout.candidate)});
    if (claims) row.push_back(speedup_cell(contest, bout, bout.speedup));
    if (peers.empty()) continue;
    if (peers.size() > 1) row.push_back({bout.peer != nullptr ? bout.peer->label : absent});
    // A peer's own column has all its times, though the claim over it is made only where it beats the baseline.
    const Side& only = *std::ranges::find(contest.peers, peers.front(), &Side::label);
    row.push_back(time_cell(peers.size() > 1
                                ? bout.peer_timing
                                : contest.run->find(only.name, contest.stages.front(), contest.method, size)));
    row.push_back(bout.peer != nullptr ? speedup_cell(contest, bout, bout.speedup_over_peer) : Cell{absent});
  }
  return table;
}

Cell peers_cell(const Heat& heat) {
  std::vector<double> ratios;
  Tone tone = Tone::plain;
  for (const Bout& bout : heat.bouts) {
    if (!bout.speedup_over_peer) continue;
    ratios.push_back(bout.speedup_over_peer->ratio);
    if (bout.speedup_over_peer->verdict == Speed::slower) tone = Tone::bad;
  }
  if (ratios.empty()) return {absent};
  return {fmt::format("{} over {}", ratios_text(ratios), few_text(peers_in(heat), 1, "other")), tone};
}

Table speedups_table(const std::vector<Heat>& heats, const std::vector<int64_t>& sizes) {
  const bool has_peers = std::ranges::any_of(heats, [](const Heat& heat) { return peers_cell(heat).text != absent; });
  Table table{{{"speed-up, by tokens"}}};
  for (const int64_t size : sizes) table.add_numbers({std::to_string(size)});
  if (has_peers) table.columns.push_back({"where an alternative is quicker"});
  for (const Heat& heat : heats) {
    std::vector<Cell>& row = table.rows.emplace_back(std::vector<Cell>{{clipped_line(heat.name, 200)}});
    for (const int64_t size : sizes) {
      const auto bout = std::ranges::find(heat.bouts, size, &Bout::batch_size);
      row.push_back(bout == heat.bouts.end() ? Cell{absent} : speedup_cell(*heat.contest, *bout, bout->speedup));
    }
    if (has_peers) row.push_back(peers_cell(heat));
  }
  return table;
}

void add_line(LogPlot& plot, std::string name, const Heat& heat, std::optional<Speedup> Bout::*speedup, bool labelled) {
  Series line{std::move(name)};
  for (const Bout& bout : heat.bouts) {
    if (!(bout.*speedup)) continue;
    line.points.push_back({static_cast<double>(bout.batch_size), (bout.*speedup)->ratio});
    if (labelled) line.labels.push_back(fmt::format("{:.2f}x", (bout.*speedup)->ratio));
  }
  if (!line.points.empty()) plot.series.push_back(std::move(line));
}

}  // namespace

Cell speedup_cell(const Contest& contest, const Bout& bout, const std::optional<Speedup>& speedup) {
  if (contest.candidate.standing == Standing::failed) return {"FAILED", Tone::bad};
  if (bout.candidate == nullptr) return {"not run", Tone::caution};
  if (bout.unverified) return {"NOT VERIFIED", Tone::caution};
  if (!speedup) return {absent};
  const std::string ratio = ratio_text(speedup->ratio) + "x";
  if (!speedup->verdict) return {ratio + ", no verdict", Tone::caution};
  if (speedup->verdict == Speed::no_difference)
    return {std::abs(speedup->ratio - 1) < 0.05 ? "no difference" : ratio + ", within noise"};
  return speedup->verdict == Speed::faster ? Cell{ratio, Tone::good} : Cell{ratio + ", slower", Tone::bad};
}

void add_speeds(Document& document, const std::vector<Contest>& contests, size_t most_rows) {
  std::vector<Heat> heats = heats_of(contests);
  if (heats.empty()) return;
  const size_t all_heats = heats.size(), all_sizes = sizes_to_show(heats, SIZE_MAX).size();
  if (all_heats > most_rows) {
    std::ranges::stable_sort(heats, {},
                             [](const Heat& heat) { return merit(std::ranges::min(heat.bouts, {}, merit)); });
    heats.resize(most_rows);
  }
  const std::vector<int64_t> sizes = sizes_to_show(heats, all_heats == 1 ? most_rows : most_size_columns);
  document.table(all_heats == 1 ? times_table(heats.front(), sizes) : speedups_table(heats, sizes));
  std::vector<std::string> parts;
  if (heats.size() < all_heats) parts.push_back(fmt::format("the worst {} of {} rows", heats.size(), all_heats));
  if (sizes.size() < all_sizes)
    parts.push_back(fmt::format("{} of {} batch sizes, with the worst among them", sizes.size(), all_sizes));
  if (!parts.empty()) document.paragraph(fmt::format("The table shows {}.", join(parts, ", and ")));
}

std::string speed_up_picture(const std::vector<Contest>& contests) {
  const std::vector<Heat> heats = heats_of(contests);
  if (heats.empty()) return {};
  std::vector<std::string> candidates, baselines, models, machines;
  LogPlot plot{.x_label = "tokens in the batch", .y_label = "speed-up: above 1 is faster", .x_in_powers_of_two = true};
  for (const Heat& heat : heats) {
    const Contest& contest = *heat.contest;
    add_once(candidates, contest.candidate.label);
    add_once(baselines, contest.baseline.label);
    add_once(models, model_text(contest.run->fixture));
    add_once(machines, hardware_name(contest));
    if (heats.size() > 1) {
      add_line(plot, heat.name, heat, &Bout::speedup, false);
      continue;
    }
    add_line(plot, "over " + contest.baseline.label, heat, &Bout::speedup, true);
    const std::vector<std::string> peers = peers_in(heat);
    add_line(plot, "over " + (peers.size() == 1 ? peers.front() : "the quickest other"), heat, &Bout::speedup_over_peer,
             true);
  }
  if (plot.series.empty()) return {};
  plot.title =
      fmt::format("Speed-up of {} over {}", few_text(candidates, 2, "kernel"), few_text(baselines, 2, "baseline"));
  plot.subtitle = fmt::format("{} on {}", few_text(models, 2, "model"), few_text(machines, 2, "machine"));
  const std::vector<int64_t> sizes = sizes_to_show(heats, SIZE_MAX);
  const auto first = static_cast<double>(sizes.front()), last = static_cast<double>(sizes.back());
  // The two lone points draw nothing, and give the axis a tick on either side of 1.
  plot.guides = {{"", {{first, 1}, {last, 1}}}, {"", {{first, 0.5}}}, {"", {{first, 2}}}};
  return to_svg(plot);
}

}  // namespace routerlab
