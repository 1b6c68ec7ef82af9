#include "reports/pages/fixture_report.h"

#include "core/model/router.h"
#include "core/support/names.h"

namespace routerlab {

std::string origin_text(Origin origin) {
  if (origin == Origin::synthetic) return "SYNTHETIC (generated numbers, not a model's)";
  return origin == Origin::unknown ? "unknown origin" : name_of(origin);
}

std::string shape_text(const RouterSpec& spec, const std::string& stage) {
  if (report_of(stage).wording().shows_rule) return describe_shape(spec);
  return fmt::format("H {}", spec.hidden);
}

std::string shape_and_rule_text(const RouterSpec& spec, const std::string& stage) {
  return shape_text(spec, stage) + (report_of(stage).wording().shows_rule ? "; " + describe_rule(spec) : "");
}

std::vector<std::string> fixture_facts(const FixtureSummary& fixture, const std::string& stage) {
  std::vector<std::string> facts = {fmt::format("Fixture: {}, {}, {}, hash {}", fixture.name,
                                                origin_text(fixture.origin), counted(fixture.tokens, "token"),
                                                fixture.hash)};
  std::vector<std::string> model;
  if (!fixture.model.empty()) {
    model.push_back((fixture.origin == Origin::synthetic ? "a stand-in for " : "") + fixture.model);
  }
  if (!fixture.layer.empty()) model.push_back("layer " + fixture.layer);
  if (!fixture.revision.empty()) model.push_back("revision " + fixture.revision);
  if (!fixture.license.empty()) model.push_back("licence " + fixture.license);
  if (!model.empty()) facts.push_back("Model: " + join(model, ", "));
  facts.push_back((report_of(stage).wording().shows_rule ? "Router: " : "Shape: ") +
                  shape_and_rule_text(fixture.spec, stage));
  return facts;
}

std::string fixture_label(const FixtureSummary& fixture, const std::string& stage) {
  return fmt::format("{} ({}; {})", fixture.name, shape_text(fixture.spec, stage), name_of(fixture.origin));
}

void add_fixture_summary(Document& document, const FixtureSummary& fixture) {
  document.list(fixture_facts(fixture, {}));
}

}  // namespace routerlab
