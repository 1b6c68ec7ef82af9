#include "reports/pages/fixture_report.h"

#include "core/model/router.h"
#include "core/support/names.h"

namespace routerlab {

std::string origin_text(Origin origin) {
  if (origin == Origin::synthetic) return "SYNTHETIC (generated numbers, not a model's)";
  return origin == Origin::unknown ? "unknown origin" : name_of(origin);
}

std::vector<std::string> fixture_facts(const FixtureSummary& fixture) {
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
  facts.push_back(fmt::format("Router: {}; {}", describe_shape(fixture.spec), describe_rule(fixture.spec)));
  return facts;
}

std::string fixture_label(const FixtureSummary& fixture) {
  return fmt::format("{} ({}; {})", fixture.name, describe_shape(fixture.spec), name_of(fixture.origin));
}

void add_fixture_summary(Document& document, const FixtureSummary& fixture) { document.list(fixture_facts(fixture)); }

}  // namespace routerlab
