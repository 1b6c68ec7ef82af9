#include "reports/stage_report.h"

#include <algorithm>

#include "core/support/names.h"
#include "reports/pages/sections.h"

namespace routerlab {
namespace {

std::map<std::string, const StageReport*>& reports() {
  static std::map<std::string, const StageReport*> by_stage;
  return by_stage;
}

}  // namespace

std::optional<double> Figure::value(const Details& tier) const {
  const bool is_measured = needs.empty() || tier.number(needs) > 0 || !tier.text(needs).empty();
  return is_measured ? tier.number(path) : std::nullopt;
}

Cell Figure::cell(const std::vector<Details>& tiers) const {
  if (own_cell && !tiers.empty()) return own_cell(tiers);
  std::optional<double> largest;
  for (const Details& tier : tiers) raise_to(largest, value(tier));
  if (!largest) return {absent};
  const bool is_bad = (kind == Kind::share && *largest > 1) || (kind == Kind::faults && *largest > 0);
  return {is_count() ? fmt::format("{:.0f}", *largest) : short_number(*largest), is_bad ? Tone::bad : Tone::plain};
}

std::string Figure::name() const { return join(split(title, '\n'), " "); }

std::optional<Figure> StageReport::case_error(const std::string& /*step*/,
                                              const std::vector<Details>& /*tiers*/) const {
  const std::vector<Figure> all = figures(Place::pull_request);
  return all.empty() ? std::nullopt : std::optional(Figure{"value", all.front().path});
}

bool StageReport::verifies(const VerifyRun& verified, const TierResult& /*tier*/, const ProfileRun& timed,
                           const Timing& /*timing*/) const {
  return facts(verified.fixture, verified.details) == facts(timed.fixture, timed.details);
}

bool StageReport::has_errors(const Details& tier) const {
  return std::ranges::any_of(figures(Place::accuracy),
                             [&](const Figure& figure) { return figure.value(tier).has_value(); });
}

std::string StageReport::cost_text(const Details& tier) const {
  std::vector<std::string> parts;
  for (const Figure& figure : figures(Place::summary)) {
    if (figure.value(tier)) parts.push_back(figure.name() + " " + figure.cell({tier}).text);
  }
  return join(parts, ", ");
}

void register_report(const StageInfo& stage, const StageReport& report) { reports()[stage.name] = &report; }

const StageReport& report_of(const std::string& step) { return *reports().at(stage_of(step).name); }

}  // namespace routerlab
