// The inputs of each probe. Every function is given the ordinary tokens, and returns nothing for a rule that the probe
// does not apply to.
#pragma once

#include "stages/route/judge/references.h"

namespace routerlab::probes {

using Inputs = std::vector<References>;

Inputs negative_values(const References& ordinary);
Inputs strong_biases(const References& ordinary);
Inputs group_edges(const References& ordinary);
Inputs every_expert(const References& ordinary);
Inputs close_logits(const References& ordinary);
Inputs close_biases(const References& ordinary);
Inputs one_hot(const References& ordinary);
Inputs whole_numbers(const References& ordinary);
Inputs ties(const References& ordinary);
Inputs thresholds(const References& ordinary);
Inputs extreme_logits(const References& ordinary);
Inputs non_finite_rows(const References& ordinary);
Inputs padding_rows(const References& ordinary);
Inputs saturated_scores(const References& ordinary);
// Two routers. The second is to be written over the first.
Inputs rewritten_router(const References& ordinary);
bool is_rewrite(const References& trial);

}  // namespace routerlab::probes
