// Pictures as plain SVG, without scripts, style sheets or fonts to fetch, so that GitHub shows them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace routerlab {

struct Point {
  double x = 0;
  double y = 0;
};

struct TextStyle {
  const char* anchor = "start";  // or "middle", "end"
  int size = 12;
  const char* colour = "#1f2328";
  bool upright = false;
  size_t most_characters = 130;
};

constexpr double character_width = 0.6;  // of the font's size, about, in the widest of the fonts

// Its background is white, in GitHub's dark theme too.
class Svg {
 public:
  Svg(int width, int height, std::string_view title, std::string_view subtitle);

  void rectangle(Point corner, Point size, const char* colour);
  void line(const std::vector<Point>& points, const char* colour, double width = 1, bool dashed = false);
  // Shapes differ by `kind`, for readers who cannot tell the colours apart.
  void marker(Point centre, size_t kind, const char* colour);
  void text(Point at, std::string_view text, const TextStyle& style = {});
  std::string finish() const { return text_ + "</svg>\n"; }

 private:
  std::string text_;
};

struct Series {
  std::string name;
  std::vector<Point> points;        // those that are not positive are left out
  std::vector<std::string> labels;  // none, or one for each point. One that would cover an earlier one is left out
};

struct LogPlot {
  std::string title, subtitle, x_label, y_label;
  std::vector<Series> series;  // beyond most_series, the legend only counts them
  std::vector<Series> guides;  // dashed, and named where they end
  bool x_in_powers_of_two = false;
};

constexpr size_t most_series = 12;

std::string to_svg(const LogPlot& plot);

}  // namespace routerlab
