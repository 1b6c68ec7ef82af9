// The load as bar charts: one of the experts, and two for each way of placing them.
#include <algorithm>
#include <numeric>

#include "core/support/names.h"
#include "reports/pages/fixture_report.h"
#include "reports/print/svg.h"
#include "stages/layout/report/load_report.h"

namespace routerlab {
namespace {

constexpr int width = 900;
constexpr int margin = 24;
constexpr int axis_room = 56;
constexpr int title_room = 64;
constexpr int row_height = 170;
constexpr int plot_height = 110;
constexpr size_t most_rows = 32;
constexpr const char* blue = "#0072b2";
constexpr const char* orange = "#d55e00";
constexpr const char* grey = "#8c959f";

struct Chart {
  std::string title;
  std::vector<const std::vector<int64_t>*> stacked;  // blue, then orange
  double unit = 1;
};

void draw(Svg& svg, const Chart& chart, Point corner, double chart_width) {
  const size_t bars = chart.stacked.front()->size();
  std::vector<double> tops(bars);
  for (const std::vector<int64_t>* layer : chart.stacked) {
    for (size_t bar = 0; bar < bars; ++bar) tops[bar] += static_cast<double>((*layer)[bar]) / chart.unit;
  }
  const double highest = std::ranges::max(tops);
  const double mean = std::accumulate(tops.begin(), tops.end(), 0.0) / static_cast<double>(bars);
  const double left = corner.x + axis_room;
  const double right = corner.x + chart_width;
  const double floor = corner.y + 24 + plot_height;
  const double pitch = (right - left) / static_cast<double>(bars);
  const double scale = highest > 0 ? plot_height / highest : 0;
  svg.text({left, corner.y + 14}, chart.title);

  for (size_t bar = 0; bar < bars; ++bar) {
    const double x = left + pitch * static_cast<double>(bar);
    double top = floor;
    for (const std::vector<int64_t>* layer : chart.stacked) {
      const double height = scale * static_cast<double>((*layer)[bar]) / chart.unit;
      top -= height;
      if (height > 0)
        svg.rectangle({x + pitch * 0.1, top}, {pitch * 0.8, height}, layer == chart.stacked.front() ? blue : orange);
    }
    if (bar % ((bars + 7) / 8) == 0)
      svg.text({x + pitch / 2, floor + 14}, std::to_string(bar), {.anchor = "middle", .size = 11});
  }
  svg.line({{left, floor}, {right, floor}}, grey);
  svg.line({{left, floor - scale * mean}, {right, floor - scale * mean}}, "#1f2328", 1, true);
  for (const double tick : {0.0, highest}) {
    const std::string label = tick >= 1000 ? with_commas(static_cast<int64_t>(tick)) : fmt::format("{:.3g}", tick);
    svg.text({left - 6, floor - scale * tick + 4}, label, {.anchor = "end", .size = 11});
  }
}

void add_rows(const RunLoad& load, bool names_run, std::vector<std::vector<Chart>>& rows) {
  rows.push_back({{fmt::format("{}Pairs for each expert: the most is {:.2f} times the mean",
                               names_run ? fixture_label(load.fixture) + ". " : "", load.expert_imbalance),
                   {&load.expert_pairs}}});
  for (const RankLoad& ranks : load.by_ranks) {
    if (ranks.ranks == 1) continue;
    rows.push_back({{fmt::format("Pairs for each of {} ranks, {}: imbalance {:.2f}", ranks.ranks,
                                 name_of(ranks.placement), ranks.imbalance),
                     {&ranks.pairs}}});
    if (load.fixture.spec.hidden > 0) {
      rows.back().push_back({"MB sent: dispatch (blue), and combine above it (orange)",
                             {&ranks.dispatch_bytes, &ranks.combine_bytes},
                             1e6});
    }
  }
}

}  // namespace

std::string load_picture(const std::vector<RunLoad>& loads) {
  std::vector<std::vector<Chart>> rows;
  for (const RunLoad& load : loads) add_rows(load, loads.size() > 1, rows);
  const RunLoad& first = loads.front();
  std::string subtitle = loads.size() > 1 ? counted(std::ssize(loads), "fixture")
                                          : fixture_label(first.fixture) + ", " + counted(first.tokens, "token");
  subtitle += ". A dashed line is the mean.";
  if (rows.size() > most_rows) subtitle += fmt::format(" These are the first {} of {} rows.", most_rows, rows.size());
  rows.resize(std::min(rows.size(), most_rows));

  Svg svg(width, title_room + row_height * static_cast<int>(rows.size()), "Load on experts and ranks", subtitle);
  double top = title_room;
  for (const std::vector<Chart>& row : rows) {
    const double chart_width = (width - margin) / static_cast<double>(row.size());
    for (size_t i = 0; i < row.size(); ++i) draw(svg, row[i], {chart_width * static_cast<double>(i), top}, chart_width);
    top += row_height;
  }
  return svg.finish();
}

}  // namespace routerlab
