// How every report says what its numbers were measured on.
#pragma once

#include "reports/stage_report.h"

namespace routerlab {

// Synthetic data is marked so that it cannot be missed.
std::string origin_text(Origin origin);

// As much of a fixture's shape as matters to the stage; and with its rule, if that does.
std::string shape_text(const RouterSpec& spec, const std::string& stage);
std::string shape_and_rule_text(const RouterSpec& spec, const std::string& stage);

// Origin, model, layer, hash, shape and rule, each where it is known.
std::vector<std::string> fixture_facts(const FixtureSummary& fixture, const std::string& stage);

// Those, and how the stage was set up.
template <class Run>
std::vector<std::string> run_facts(const Run& run) {
  std::vector<std::string> facts = fixture_facts(run.fixture, run.stage);
  for (std::string& fact : report_of(run.stage).facts(run.fixture, run.details)) facts.push_back(std::move(fact));
  return facts;
}

// On one line: name, shape and origin.
std::string fixture_label(const FixtureSummary& fixture, const std::string& stage = {});

void add_fixture_summary(Document& document, const FixtureSummary& fixture);

}  // namespace routerlab
