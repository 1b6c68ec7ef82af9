// Where two passes of the same tokens differ, step by step.
#pragma once

#include "stages/layer/chain.h"

namespace routerlab::layer {

struct Gap {
  double share = 0;
  std::string text;  // "39% of the output's values differ"
};

// Of a step's own values. From the experts on they are those of the layer's output, which every form of them has.
using Gaps = std::map<Step, Gap>;

// Over the tokens of `some`, which are the first of `all`. Both must have been given the same inputs at each step.
// Combine counts only where the experts gave it the same rows.
Gaps gaps_between(const Pass& some, const Pass& all);
// Between the outputs alone. Nothing if they are the same.
std::optional<Gap> output_gap(const Pass& some, const Pass& all);

// Of the steps whose results belong to tokens.
std::map<Step, std::string> step_hashes(const Pass& pass);

}  // namespace routerlab::layer
