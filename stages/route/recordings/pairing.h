// Which layers, tokens and experts of two sides belong together. A mistake here would look like a flood of flips.
#pragma once

#include "stages/route/recordings/id_matching.h"
#include "stages/route/recordings/recorded_layer.h"
#include "stages/route/recordings/recording_comparison.h"

namespace routerlab {

struct LayerPair {
  const RecordedLayer *first, *second;
  Renumbering numbers;        // for the side that is renumbered; usually empty
  bool is_unrelated = false;  // the routes agree little better than by chance

  bool renumbers_first() const { return first->is_bare() && !second->is_bare(); }
};

// It points into the sides.
struct Pairing {
  std::vector<LayerPair> layers;
  Alignment tokens;
  std::vector<Mismatch> mismatches;
  std::vector<std::string> notes;
};

// Throws bad_input if the sides have nothing to compare.
Pairing pair_sides(const RecordedSide& first, const RecordedSide& second);

}  // namespace routerlab
