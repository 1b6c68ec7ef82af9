// Made-up routers and tokens at a fixture's own shape, types and rule.
#pragma once

#include "core/support/random.h"
#include "stages/route/judge/references.h"

namespace routerlab::probes {

using Row = std::vector<float>;

// The logits that tokens are to have. A bias that is left empty is zero.
struct Design {
  std::vector<Row> logits;  // before the bias, and below 256 in size
  Row bias;
  Row selection_bias;      // image tokens get it in reverse
  bool every_bit = false;  // that fp32 weights can hold, and not just 12 binary places
};

// `like`'s router with zero biases, and `count` tokens of zeros. It is marked as having exact sums. `first`
// numbers the tokens, for their token ids and given ids.
Fixture blank_like(const Fixture& like, int64_t count, int64_t first = 0);

// Fixtures whose products give those logits, to 12 binary places, exactly and in any order of additions. There are
// several where H is too small for one.
std::vector<Fixture> realise(const Fixture& like, const Design& design);

Row uniform_row(Random& random, int count, float low, float high);
// `first`, `first + step` and so on, in a random order.
Row shuffled_steps(Random& random, int count, float first, float step);

}  // namespace routerlab::probes
