// The router's gradients in FP64, for the experts that a tier chose, and how far rounding may take a tier from them.
#pragma once

#include "stages/route/judge/judge.h"

namespace routerlab {

struct Gradient {
  int64_t columns = 0;
  std::vector<double> exact, tolerance;  // before the result's own rounding
};

// By the logits, [rows, E], of the sum of `upstream` times the outputs. `upstream` is [rows, E + slots]: for the
// logits, and then for the weights. `sums` is the type in which the tier may hand this gradient on.
Gradient logits_gradient(const Truth& truth, const Outputs& outputs, const Matrix& upstream, DType sums);

// From that, for the rows from `first` on: by the hidden states [count, H], and by the weight with the bias [E, H + 1].
Gradient hidden_gradient(const Truth& truth, const Gradient& logits, int64_t first, int64_t count);
Gradient parameters_gradient(const Truth& truth, const Gradient& logits, int64_t first, int64_t count);

}  // namespace routerlab
