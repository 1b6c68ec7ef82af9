// How every report says what its numbers were measured on.
#pragma once

#include "core/results/results.h"
#include "reports/print/document.h"

namespace routerlab {

// Synthetic data is marked so that it cannot be missed.
std::string origin_text(Origin origin);

// Origin, model, layer, hash, shape and rule, each where it is known.
std::vector<std::string> fixture_facts(const FixtureSummary& fixture);

// On one line: name, shape and origin.
std::string fixture_label(const FixtureSummary& fixture);

void add_fixture_summary(Document& document, const FixtureSummary& fixture);

}  // namespace routerlab
