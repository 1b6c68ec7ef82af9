#include <algorithm>
#include <cmath>

#include "core/support/names.h"
#include "reports/pages/sections.h"
#include "reports/print/svg.h"
#include "stages/route/recordings/recordings_report.h"

namespace routerlab {
namespace {

constexpr double map_left = 70, map_right = 600, bars_left = 620, bars_right = 810, map_top = 86;
constexpr std::array flip_shades = {"#f6f8fa", "#fde3c8", "#fbb77b", "#f0803c", "#cf4a1b", "#8c1d04"};
// In the order of FlipCause.
constexpr std::array cause_colours = {"#999999", "#d55e00", "#0072b2", "#7b3294", "#cc79a7", "#009e73"};

double share_of(int64_t count, int64_t all) {
  return all == 0 ? 0 : static_cast<double>(count) / static_cast<double>(all);
}

void add_legends(Svg& svg, const Disagreement& all, double y, double largest_cell) {
  double x = map_left;
  for (size_t shade = 0; shade < flip_shades.size(); ++shade, x += 88) {
    const double most = 100 * largest_cell * static_cast<double>(shade) / (flip_shades.size() - 1);
    svg.rectangle({x, y}, {14, 14}, flip_shades.at(shade));
    svg.text({x + 19, y + 11}, shade == 0 ? "no flip" : fmt::format("to {}%", short_number(most)), {.size = 11});
  }
  for (size_t cause = 0, shown = 0; cause < cause_colours.size(); ++cause) {
    const std::string name = name_of(static_cast<FlipCause>(cause));
    if (std::ranges::none_of(all.layers, [&](const auto& layer) { return layer.flips_by_cause.contains(name); }))
      continue;
    const size_t column = shown % 3, row = shown / 3;
    const Point corner{bars_left + 82 * static_cast<double>(column), y - 20 + 20 * static_cast<double>(row)};
    svg.rectangle(corner, {14, 14}, cause_colours.at(cause));
    svg.text({corner.x + 19, corner.y + 11}, name, {.size = 11});
    ++shown;
  }
}

}  // namespace

std::string flips_picture(const Disagreement& all) {
  const RecordingComparison& front = all.layers.front();
  const size_t bins = front.tokens_by_position.size();
  const double pitch = all.layers.size() > 40 ? 12 : 16, width = (map_right - map_left) / static_cast<double>(bins);
  const double bottom = map_top + pitch * static_cast<double>(all.layers.size());
  double largest_cell = 0, largest_layer = 0;
  for (const RecordingComparison& layer : all.layers) {
    raise_to(largest_layer, share_of(layer.difference.rerouted, layer.difference.tokens));
    for (size_t bin = 0; bin < bins; ++bin)
      raise_to(largest_cell, share_of(layer.flips_by_position[bin], layer.tokens_by_position[bin]));
  }
  Svg svg(880, static_cast<int>(bottom) + 80, "Tokens that get other experts, by layer and position",
          fmt::format("{} of {} flip in some layer. A cell holds {}", with_commas(all.tokens_flipped),
                      counted(front.difference.tokens, "token"), counted(all.positions_per_bin, "token")));
  svg.text({map_left - 8, map_top - 8}, "layer", {"end"});
  svg.text({bars_left, map_top - 8}, "the layer's share, by cause");
  double y = map_top;
  for (const RecordingComparison& layer : all.layers) {
    svg.text({map_left - 8, y + pitch - 4}, layer.layer, {.anchor = "end", .size = 11, .most_characters = 8});
    for (size_t bin = 0; bin < bins; ++bin) {
      if (layer.tokens_by_position[bin] == 0) continue;
      const double share = share_of(layer.flips_by_position[bin], layer.tokens_by_position[bin]);
      const auto shade =
          share == 0 ? 0 : static_cast<size_t>(std::ceil(share / largest_cell * (flip_shades.size() - 1)));
      svg.rectangle({map_left + width * static_cast<double>(bin), y}, {width, pitch - 1}, flip_shades.at(shade));
    }
    double x = bars_left;
    for (const auto& [cause, count] : layer.flips_by_cause) {
      const double length = (bars_right - bars_left) * share_of(count, layer.difference.tokens) / largest_layer;
      svg.rectangle({x, y + 1}, {length, pitch - 3},
                    cause_colours.at(static_cast<size_t>(parse_name<FlipCause>(cause, "a cause"))));
      x += length;
    }
    svg.text({x + 5, y + pitch - 4},
             short_number(100 * share_of(layer.difference.rerouted, layer.difference.tokens)) + "%", {.size = 11});
    y += pitch;
  }
  for (size_t bin = 0; bin < bins; bin += 8) {
    const double x = map_left + width * static_cast<double>(bin);
    svg.line({{x, bottom}, {x, bottom + 4}}, "#59636e");
    svg.text({x, bottom + 16}, std::to_string(static_cast<int64_t>(bin) * all.positions_per_bin), {"middle", 11});
  }
  svg.text({(map_left + map_right) / 2, bottom + 35}, "position among the first side's tokens", {"middle"});
  add_legends(svg, all, bottom + 50, largest_cell);
  return svg.finish();
}

}  // namespace routerlab
