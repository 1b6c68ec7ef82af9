#include "reports/files/pictures.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "core/support/names.h"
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

LogPlot roofline_plot(const ProfileRun& run, const Environment& environment, const std::string& stage, Method method,
                      const Ceilings& ceilings) {
  LogPlot plot{fmt::format("{}: roofline of the {} stage", fixture_title(run.fixture), stage),
               subtitle_of(run, environment, method), "FLOPs a byte (a point for each M, rising to the right)",
               "TFLOP/s"};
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
  plot.guides = {{fmt::format("memory, {:.2f} TB/s", terabytes), {{least, least * terabytes}, {ridge, teraflops}}},
                 {fmt::format("{:.0f} TFLOP/s", teraflops), {{ridge, teraflops}, {most, teraflops}}}};
  return plot;
}

// How far a batch size's outputs are from those of the largest.
struct Shade {
  const char* colour;
  const char* meaning;
};
constexpr std::array<Shade, 4> shades = {{{"#8fd0b5", "the same bits as the largest M"},
                                          {"#f5dc8c", "other bits"},
                                          {"#f0a35e", "experts in another order"},
                                          {"#d9695f", "other experts"}}};

size_t shade_of(const Difference& difference) {
  return difference.rerouted > 0 ? 3 : difference.reordered > 0 ? 2 : difference.identical() ? 0 : 1;
}

struct Patch {
  int64_t size;
  size_t shade;
  size_t bit_class;  // from 1; 0 where classes are not known
};

std::vector<Patch> patches_of(const TierResult& tier) {
  std::vector<Patch> patches;
  if (tier.invariance) {
    for (size_t index = 0; index < tier.invariance->classes.size(); ++index) {
      const BitClass& bits = tier.invariance->classes[index];
      const size_t shade = index == 0 ? 0 : std::max<size_t>(1, shade_of(bits.from_first_class));
      for (const int64_t size : bits.batch_sizes) patches.push_back({size, shade, index + 1});
    }
  } else if (tier.batch_invariant) {
    for (const CaseResult& result : tier.cases) {
      if (gave_outputs(result)) patches.push_back({result.batch_size, shade_of(result.from_main_case), 0});
    }
  }
  std::erase_if(patches, [](const Patch& patch) { return patch.size < 1; });
  std::ranges::sort(patches, {}, &Patch::size);
  return patches;
}

std::string invariance_label(const TierResult& tier) {
  const std::string failed = tier.verdict == Verdict::pass ? "" : ", " + name_of(tier.verdict);
  if (tier.batch_invariant.value_or(false)) return "invariant" + failed;
  const size_t classes = tier.invariance ? tier.invariance->classes.size() : 0;
  return (classes > 1 ? fmt::format("{} classes", classes) : "varies") + failed;
}

// Empty if no tier ran at two batch sizes.
std::string invariance_map(const VerifyRun& run, const Environment& environment) {
  constexpr double left = 180, right = 760, top = 70, pitch = 28;
  std::vector<std::pair<const TierResult*, std::vector<Patch>>> rows;
  int64_t largest = 1;
  for (const TierResult& tier : run.tiers) {
    std::vector<Patch> patches = patches_of(tier);
    if (patches.size() < 2) continue;
    largest = std::max(largest, patches.back().size);
    rows.emplace_back(&tier, std::move(patches));
  }
  if (rows.empty()) return {};
  const double bottom = top + pitch * static_cast<double>(rows.size());
  Svg svg(880, static_cast<int>(bottom) + 84,
          fixture_title(run.fixture) + ": does a token's result depend on the batch?",
          fmt::format("{}; {}. Batch sizes with one number give the same bits",
                      environment.gpu.empty() ? environment.cpu : environment.gpu,
                      shape_text(run.fixture.spec, run.stage)));
  const auto x_of = [&](double size) {
    return std::lerp(left, right, (std::log2(size) + 0.5) / (std::log2(static_cast<double>(largest)) + 1));
  };
  double y = top;
  for (const auto& [tier, patches] : rows) {
    svg.text({left - 10, y + 16}, tier->name, {.anchor = "end", .most_characters = 24});
    svg.text({right + 10, y + 16}, invariance_label(*tier));
    // A size stands for those up to half way to the next that ran.
    const auto edge_before = [&, &sizes = patches](size_t index) {
      if (index == 0) return x_of(static_cast<double>(sizes.front().size) / 1.2);
      if (index == sizes.size()) return x_of(static_cast<double>(sizes.back().size) * 1.2);
      return x_of(std::sqrt(static_cast<double>(sizes[index - 1].size) * static_cast<double>(sizes[index].size)));
    };
    for (const auto& same :
         group_neighbours(patches, [](const Patch& patch) { return std::pair(patch.shade, patch.bit_class); })) {
      const auto first = static_cast<size_t>(same.front() - patches.data());
      const double from = edge_before(first), width = edge_before(first + same.size()) - from;
      svg.rectangle({from, y}, {std::max(0.6, width - 1), pitch - 5}, shades.at(same.front()->shade).colour);
      if (same.front()->bit_class > 0 && width > 15)
        svg.text({from + width / 2, y + 16}, std::to_string(same.front()->bit_class), {"middle", 11});
    }
    y += pitch;
  }
  for (int64_t size = 1; size <= largest; size *= largest > 16384 ? 4 : 2) {
    const double x = x_of(static_cast<double>(size));
    svg.line({{x, bottom - 2}, {x, bottom + 3}}, "#59636e");
    svg.text({x, bottom + 16}, std::to_string(size), {"middle", 11});
  }
  svg.text({(left + right) / 2, bottom + 36}, "tokens in the batch, M", {"middle"});
  double x = left - 40;
  for (const Shade& shade : std::span(shades).first(stage_of(run.stage).chooses_experts ? shades.size() : 2)) {
    svg.rectangle({x, bottom + 53}, {14, 14}, shade.colour);
    svg.text({x + 20, bottom + 64}, shade.meaning);
    x += 46 + 6.2 * static_cast<double>(std::string_view(shade.meaning).size());
  }
  return svg.finish();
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
    std::string svg = invariance_map(run, results.environment);
    if (!svg.empty()) add_picture(pictures, "invariance " + run.fixture.name, std::move(svg));
  }
  return pictures;
}

}  // namespace routerlab
