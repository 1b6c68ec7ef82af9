#include "reports/files/pictures.h"

#include <algorithm>
#include <cmath>

#include "core/support/names.h"
#include "core/support/text.h"
#include "reports/files/invariance_map.h"
#include "reports/pages/fixture_report.h"
#include "reports/pages/profile/timing_text.h"
#include "reports/pages/sections.h"
#include "reports/print/svg.h"

namespace routerlab {
namespace {

void add_picture(std::vector<Picture>& pictures, const std::string& title, std::string svg) {
  std::string stem;
  for (const unsigned char character : lower_case(title).substr(0, 120)) {
    if (character < 128 && std::isalnum(character) != 0) {
      stem += static_cast<char>(character);
    } else if (!stem.ends_with('-')) {
      stem += '-';
    }
  }
  if (stem.ends_with('-')) stem.pop_back();
  std::string name = stem + ".svg";
  for (int number = 2; std::ranges::count(pictures, name, &Picture::file_name) > 0; ++number)
    name = fmt::format("{}-{}.svg", stem, number);
  pictures.push_back({name, std::move(svg)});
}

std::string fixture_title(const FixtureSummary& fixture) {
  return fixture.name + (fixture.origin == Origin::synthetic ? " (synthetic)" : "");
}

std::string subtitle_of(const ProfileRun& run, const Environment& environment, Method method) {
  const bool on_host = method == Method::host_clock;
  return fmt::format("{}; {}; {}{}", on_host ? environment.cpu : environment.gpu,
                     shape_text(run.fixture.spec, run.stage), method_text(method),
                     on_host ? "" : ", " + conditions_text(run));
}

template <class ToPoint>
std::vector<Series> series_of(const ProfileRun& run, const std::string& stage, Method method, ToPoint to_point) {
  std::vector<Series> all;
  for (const std::string& tier : tiers_of(run, stage, method)) {
    all.push_back({tier});
    for (const Timing* timing : timings_of(run, stage, method)) {
      if (timing->tier == tier) all.back().points.push_back(to_point(*timing));
    }
  }
  return all;
}

LogPlot latency_plot(const ProfileRun& run, const Environment& environment, const std::string& stage, Method method) {
  LogPlot plot{fmt::format("{}: time of the {} stage", fixture_title(run.fixture), stage),
               subtitle_of(run, environment, method), "tokens in the batch, M", "microseconds a call"};
  plot.x_in_powers_of_two = true;
  plot.series = series_of(run, stage, method, [](const Timing& timing) {
    return Point{static_cast<double>(timing.batch_size), timing.median_us};
  });
  const std::vector<const Timing*> timings = timings_of(run, stage, method);
  if (const auto floor = std::ranges::find(run.floors, method, &Floor::method); floor != run.floors.end()) {
    plot.guides.push_back({"an empty kernel",
                           {{static_cast<double>(timings.front()->batch_size), floor->median_us},
                            {static_cast<double>(timings.back()->batch_size), floor->median_us}}});
  }
  return plot;
}

// The tiers' points for one M stand above each other, so only the highest is labelled.
void label_batch_sizes(std::vector<Series>& all, const std::vector<const Timing*>& timings) {
  for (Series& series : all) {
    for (const Timing* timing : timings) {
      if (timing->tier != series.name) continue;
      const bool is_beaten = std::ranges::any_of(timings, [&](const Timing* other) {
        return other->batch_size == timing->batch_size && other->median_us < timing->median_us;
      });
      series.labels.push_back(is_beaten ? "" : fmt::format("M = {}", timing->batch_size));
    }
  }
}

LogPlot roofline_plot(const ProfileRun& run, const Environment& environment, const std::string& stage, Method method,
                      const Ceilings& ceilings) {
  LogPlot plot{fmt::format("{}: roofline of the {} stage", fixture_title(run.fixture), stage),
               subtitle_of(run, environment, method), "FLOPs a byte", "TFLOP/s"};
  const double terabytes = ceilings.bytes_per_second / 1e12, teraflops = ceilings.flops_per_second / 1e12;
  const double ridge = teraflops / terabytes;
  double least = ridge / 2, most = 4 * ridge;
  plot.series = series_of(run, stage, method, [&](const Timing& timing) {
    const auto flops = static_cast<double>(timing.flops);
    const double intensity = flops / static_cast<double>(timing.bytes);
    least = std::min(least, intensity);
    most = std::max(most, intensity);
    return Point{intensity, flops / timing.median_us / 1e6};
  });
  label_batch_sizes(plot.series, timings_of(run, stage, method));
  plot.guides = {{fmt::format("memory, {:.2f} TB/s", terabytes), {{least, least * terabytes}, {ridge, teraflops}}},
                 {fmt::format("{:.0f} TFLOP/s", teraflops), {{ridge, teraflops}, {most, teraflops}}}};
  return plot;
}

}  // namespace

std::vector<Picture> pictures_of(const ProfileResults& results) {
  if (results.runs.empty()) return {};
  std::vector<Picture> pictures = report_of(results.runs.front().stage).pictures(results);
  for (const ProfileRun& run : results.runs) {
    const bool one_of_several = std::ranges::count_if(results.runs, [&](const ProfileRun& other) {
                                  return other.fixture.hash == run.fixture.hash;
                                }) > 1;
    const std::string name = run.fixture.name + (one_of_several ? " " + conditions_text(run) : "");
    for (const Method method : leading_methods(run)) {
      const bool on_host = method == Method::host_clock;
      bool needs_roofline = !on_host;
      for (const std::string& stage : stages_of(run)) {
        const std::vector<const Timing*> timings = timings_of(run, stage, method);
        if (timings.empty()) continue;
        add_picture(pictures, fmt::format("latency {}{} {}", on_host ? "cpu " : "", stage, name),
                    to_svg(latency_plot(run, results.environment, stage, method)));
        const bool computes = !stage_of(stage).is_second(stage) && timings.front()->flops > 0;
        if (run.ceilings && computes && std::exchange(needs_roofline, false)) {
          add_picture(pictures, "roofline " + name,
                      to_svg(roofline_plot(run, results.environment, stage, method, *run.ceilings)));
        }
      }
    }
  }
  return pictures;
}

std::vector<Picture> pictures_of(const VerifyResults& results) {
  std::vector<Picture> pictures;
  for (const VerifyRun& run : results.runs) {
    std::string svg = invariance_map(run, results.environment, fixture_title(run.fixture));
    if (!svg.empty()) add_picture(pictures, "invariance " + run.fixture.name, std::move(svg));
  }
  return pictures;
}

}  // namespace routerlab
