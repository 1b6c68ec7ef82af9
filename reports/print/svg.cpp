#include "reports/print/svg.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

#include "core/support/error.h"
#include "core/support/text.h"
#include "reports/print/printable.h"

namespace routerlab {
namespace {

constexpr const char* grey = "#59636e";
constexpr const char* faint = "#e4e7eb";
constexpr std::array<const char*, most_series> palette = {"#0072b2", "#d55e00", "#009e73", "#cc79a7",
                                                          "#e69f00", "#000000", "#56b4e9", "#7b3294",
                                                          "#8c510a", "#b2182b", "#66a61e", "#999999"};

std::string points_text(const std::vector<Point>& points) {
  std::vector<std::string> pairs;
  for (const Point& point : points) pairs.push_back(fmt::format("{:.1f},{:.1f}", point.x, point.y));
  return join(pairs, " ");
}

bool is_drawable(const Point& point) { return point.x > 0 && point.y > 0 && std::isfinite(point.x * point.y); }

class LogAxis {
 public:
  LogAxis(const LogPlot& plot, double Point::*coordinate, double from, double to) : from_(from), to_(to) {
    std::vector<double> values;
    for (const auto* lines : {&plot.series, &plot.guides}) {
      for (const Series& series : *lines) {
        for (const Point& point : series.points) {
          if (is_drawable(point)) values.push_back(std::log10(point.*coordinate));
        }
      }
    }
    if (values.empty()) values = {0};
    const auto [least, most] = std::ranges::minmax(values);
    const double margin = std::max(0.04 * (most - least), (0.5 - (most - least)) / 2);
    low_ = least - margin;
    high_ = most + margin;
  }

  double at(double value) const { return std::lerp(from_, to_, (std::log10(value) - low_) / (high_ - low_)); }

  std::vector<double> ticks(bool powers_of_two) const {
    const double base = powers_of_two ? 2 : 10;
    const double powers = (high_ - low_) / std::log10(base);
    const std::vector<double> steps = powers_of_two || powers > 4 ? std::vector{1.0} : std::vector{1.0, 2.0, 5.0};
    const int stride = static_cast<int>(powers / 16) + 1;
    std::vector<double> values;
    for (auto power = static_cast<int>(std::floor(low_ / std::log10(base))); power * std::log10(base) <= high_;
         power += stride) {
      for (const double step : steps) {
        const double value = step * std::pow(base, power);
        if (std::log10(value) >= low_ && std::log10(value) <= high_) values.push_back(value);
      }
    }
    return values;
  }

 private:
  double from_, to_, low_, high_;
};

void draw_labels(Svg& svg, const LogPlot& plot, const LogAxis& x, const LogAxis& y, double least_x) {
  constexpr int size = 11;
  std::vector<std::pair<Point, double>> drawn;  // where, and half its width
  for (const Series& series : std::span(plot.series).first(std::min(plot.series.size(), most_series))) {
    for (size_t i = 0; i < std::min(series.labels.size(), series.points.size()); ++i) {
      if (series.labels[i].empty() || !is_drawable(series.points[i])) continue;
      const double reach = character_width * size * static_cast<double>(display_width(series.labels[i])) / 2;
      Point at{x.at(series.points[i].x), y.at(series.points[i].y) - 9};
      // A line that climbs would run through a label that stood right above the point.
      const size_t other = i + 1 < series.points.size() ? i + 1 : i - std::min<size_t>(i, 1);
      if (other != i && is_drawable(series.points[other])) {
        const double slope = (at.y + 9 - y.at(series.points[other].y)) / (x.at(series.points[other].x) - at.x);
        if (slope * reach > 8 && at.x - 2 * reach > least_x) at = {at.x - reach - 4, at.y + 3};
      }
      const auto covers = [&](const std::pair<Point, double>& earlier) {
        return std::abs(earlier.first.x - at.x) < reach + earlier.second + 2 && std::abs(earlier.first.y - at.y) < size;
      };
      if (std::ranges::any_of(drawn, covers)) continue;
      drawn.emplace_back(at, reach);
      svg.rectangle({at.x - reach, at.y - size + 1}, {2 * reach, size + 1}, "#ffffff");
      svg.text(at, series.labels[i], {"middle", size});
    }
  }
}

}  // namespace

Svg::Svg(int width, int height, std::string_view title, std::string_view subtitle)
    : text_(fmt::format(R"(<svg xmlns="http://www.w3.org/2000/svg" width="{0}" height="{1}" viewBox="0 0 {0} {1}" )"
                        R"(font-family="Helvetica, Arial, sans-serif" role="img">)"
                        "\n<title>{2}</title>\n",
                        width, height, xml_escaped(title))) {
  rectangle({0, 0}, {static_cast<double>(width), static_cast<double>(height)}, "#ffffff");
  text({20, 28}, title, {.size = 17, .most_characters = 90});
  text({20, 48}, subtitle, {.colour = grey});
}

void Svg::rectangle(Point corner, Point size, const char* colour) {
  text_ += fmt::format("<rect x=\"{:.1f}\" y=\"{:.1f}\" width=\"{:.1f}\" height=\"{:.1f}\" fill=\"{}\"/>\n", corner.x,
                       corner.y, size.x, size.y, colour);
}

void Svg::line(const std::vector<Point>& points, const char* colour, double width, bool dashed) {
  text_ += fmt::format("<polyline points=\"{}\" fill=\"none\" stroke=\"{}\" stroke-width=\"{}\"{}/>\n",
                       points_text(points), colour, width, dashed ? R"( stroke-dasharray="6 4")" : "");
}

void Svg::marker(Point centre, size_t kind, const char* colour) {
  constexpr std::array<std::pair<int, double>, 5> corners_and_turn = {{{12, 0}, {4, 0.5}, {3, 0}, {4, 0}, {3, 0.5}}};
  const auto [corners, turn] = corners_and_turn.at(kind % corners_and_turn.size());
  const double radius = corners > 4 ? 3.5 : 4.7;
  std::vector<Point> outline;
  for (int corner = 0; corner < corners; ++corner) {
    const double angle = 2 * M_PI * (corner + turn) / corners;
    outline.push_back({centre.x + radius * std::sin(angle), centre.y - radius * std::cos(angle)});
  }
  text_ += fmt::format("<polygon points=\"{}\" fill=\"{}\"/>\n", points_text(outline), colour);
}

void Svg::text(Point at, std::string_view text, const TextStyle& style) {
  text_ += fmt::format("<text x=\"{:.1f}\" y=\"{:.1f}\" font-size=\"{}\" fill=\"{}\" text-anchor=\"{}\"{}>{}</text>\n",
                       at.x, at.y, style.size, style.colour, style.anchor,
                       style.upright ? fmt::format(" transform=\"rotate(-90 {:.1f} {:.1f})\"", at.x, at.y) : "",
                       xml_escaped(clipped_line(text, style.most_characters)));
}

std::string to_svg(const LogPlot& plot) {
  constexpr double left = 72, right = 660, top = 66, bottom = 420;
  Svg svg(880, 472, plot.title, plot.subtitle);
  const LogAxis x(plot, &Point::x, left, right), y(plot, &Point::y, bottom, top);
  for (const double tick : x.ticks(plot.x_in_powers_of_two)) {
    svg.line({{x.at(tick), top}, {x.at(tick), bottom}}, faint);
    svg.text({x.at(tick), bottom + 17}, fmt::format("{:.7g}", tick), {"middle", 11});
  }
  for (const double tick : y.ticks(false)) {
    svg.line({{left, y.at(tick)}, {right, y.at(tick)}}, faint);
    svg.text({left - 7, y.at(tick) + 4}, fmt::format("{:g}", tick), {"end", 11});
  }
  svg.line({{left, top}, {left, bottom}, {right, bottom}}, grey);
  svg.text({(left + right) / 2, bottom + 39}, plot.x_label, {"middle"});
  svg.text({20, (top + bottom) / 2}, plot.y_label, {.anchor = "middle", .upright = true});

  const auto placed = [&](const Series& series) {
    std::vector<Point> points;
    for (const Point& point : series.points) {
      if (is_drawable(point)) points.push_back({x.at(point.x), y.at(point.y)});
    }
    return points;
  };
  for (const Series& guide : plot.guides) {
    const std::vector<Point> points = placed(guide);
    if (points.empty()) continue;
    svg.line(points, grey, 1.3, true);
    svg.text({points.back().x - 4, points.back().y - 5}, guide.name, {"end", 11, grey});
  }
  draw_labels(svg, plot, x, y, left);  // over the grid and the guides, and under the data
  const auto legend_row = [&](size_t index) { return top + 10 + 22 * static_cast<double>(index); };
  for (size_t i = 0; i < std::min(plot.series.size(), most_series); ++i) {
    const std::vector<Point> points = placed(plot.series[i]);
    svg.line(points, palette.at(i), 1.8);
    for (size_t at = 0; points.size() <= 32 && at < points.size(); ++at) svg.marker(points[at], i, palette.at(i));
    svg.line({{right + 16, legend_row(i)}, {right + 40, legend_row(i)}}, palette.at(i), 1.8);
    svg.marker({right + 28, legend_row(i)}, i, palette.at(i));
    svg.text({right + 46, legend_row(i) + 4}, plot.series[i].name, {.most_characters = 26});
  }
  if (plot.series.size() > most_series) {
    svg.text({right + 16, legend_row(most_series) + 4},
             fmt::format("{} more are not drawn", plot.series.size() - most_series), {.colour = grey});
  }
  return svg.finish();
}

}  // namespace routerlab
