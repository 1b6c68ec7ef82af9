// The load that a routing puts on experts and ranks, as tables and as a picture.
#pragma once

#include "reports/print/document.h"
#include "stages/layout/results.h"

namespace routerlab {

// "8", or "8 round-robin" where a run has both placements.
std::string ranks_text(int ranks, Placement placement, const Parallelism& parallelism);

std::string imbalance_line(const LayoutRun& run, const Load& load);
void add_load(Document& document, const LayoutRun& run, const Load& load);

// Of every run that has a load, as SVG.
std::string load_picture(const LayoutResults& results);

}  // namespace routerlab
