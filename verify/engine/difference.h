// Bit-for-bit comparison of two outputs for the same tokens. Any NaN equals any other.
#pragma once

#include <functional>

#include "core/results/verify_results.h"

namespace routerlab {

// Over their common first rows.
Difference difference(const Outputs& a, const Outputs& b);

// Adds what was found on further tokens.
void accumulate(Difference& total, const Difference& more);

struct RowComparison {
  Difference difference;
  std::optional<Failure> first;  // its token and expert, and both values in a phrase
};

// Every row r of `a` against row r modulo `tokens` of `b`, for the tokens that `counts`.
RowComparison compare_rows(const Outputs& a, const Outputs& b, int64_t tokens,
                           const std::function<bool(int64_t)>& counts);

}  // namespace routerlab
