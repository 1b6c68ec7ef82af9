// The load that a routing puts on experts and ranks, as tables and as a picture.
#pragma once

#include "core/results/results.h"
#include "reports/print/document.h"
#include "stages/layout/results.h"

namespace routerlab {

struct RunLoad : Load {
  FixtureSummary fixture;
  Parallelism parallelism;
};

std::string imbalance_line(const RunLoad& load);
void add_load(Document& document, const RunLoad& load);

// As SVG. There must be at least one.
std::string load_picture(const std::vector<RunLoad>& loads);

}  // namespace routerlab
