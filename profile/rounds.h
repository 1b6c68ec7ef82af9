// Timing several candidates in turn, in an order that changes from round to round.
#pragma once

#include <functional>
#include <vector>

#include "core/support/random.h"

namespace routerlab {

struct RoundPolicy {
  int fixed_rounds = 0;          // or 0 to let a pilot decide
  double budget_seconds = 0.5;   // for rounds beyond the fewest that give an interval
  double patience_seconds = 30;  // if even those would take longer, the pilot is all that is run
};

using Samples = std::vector<std::vector<double>>;  // by candidate, then by round

// Enough for an interval of half the least effect either side, as far as time allows. 0 if the pilot must do.
int rounds_after_pilot(const Samples& pilot, double seconds_per_round, const RoundPolicy& policy);

// The pilot's samples are left out: a count that depended on the samples themselves would spoil the interval.
Samples run_rounds(size_t candidates, const RoundPolicy& policy, Random& shuffler,
                   const std::function<double(size_t)>& measure);

}  // namespace routerlab
