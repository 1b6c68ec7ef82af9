// The inputs of each probe. Every function is given the ordinary tokens, and returns nothing for a rule that the probe
// does not apply to.
#pragma once

#include "stages/route/judge/references.h"

namespace routerlab::probes {

using Trials = std::vector<References>;

// A prime, so that no two launches in a row hold the same tokens.
constexpr int64_t ordinary_tokens = 257;

// That many of a fixture's tokens that have answers, repeated at random if it has fewer. It must have one.
References ordinary_sample(const References& all);

Trials negative_values(const References& ordinary);
Trials strong_biases(const References& ordinary);
Trials group_edges(const References& ordinary);
Trials every_expert(const References& ordinary);
Trials close_logits(const References& ordinary);
Trials close_biases(const References& ordinary);
Trials one_hot(const References& ordinary);
Trials whole_numbers(const References& ordinary);
Trials ties(const References& ordinary);
Trials extreme_logits(const References& ordinary);
Trials non_finite_rows(const References& ordinary);
Trials padding_rows(const References& ordinary);
Trials saturated_scores(const References& ordinary);
// Two routers. The second is to be written over the first.
Trials rewritten_router(const References& ordinary);
bool is_rewrite(const References& trial);

}  // namespace routerlab::probes
