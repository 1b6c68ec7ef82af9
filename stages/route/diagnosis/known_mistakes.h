// Mistakes that router kernels are known to make, as variations of the reference (docs/probes.md).
#pragma once

#include <functional>

#include "stages/route/judge/judge.h"

namespace routerlab {

// A few tokens, as a mistaken kernel would see them.
struct World {
  Router router;
  Tokens tokens;
  ReferenceLogits logits;

  Truth truth() const { return {router, tokens, logits}; }
  // The tolerances stay, so that exact sums stay exact.
  void multiply_again() { logits.values = reference_logits(router, tokens.hidden).values; }
};

using Ids = std::span<const int32_t>;

// One of the four functions is set.
struct Mistake {
  FaultKind kind;
  std::string sentence;
  std::function<void(World&)> alter;
  // For what no router can express. Each is given a token's right routing.
  std::function<bool(const World&, const TokenRouting&, Ids)> would_choose;
  std::function<std::vector<double>(const World&, const TokenRouting&, Ids)> weigh;
  std::function<std::vector<double>(const TokenRouting&)> returns_as_logits;
};

// What is known of the wrong outputs.
struct Symptoms {
  bool is_gate = false;
  bool product_in_doubt = true;  // false where the logits are known to be right
  // Estimated from the weights, for the mistakes that have a constant of their own.
  std::optional<double> factor, added_epsilon, least_sum;
};

// The likeliest first.
std::vector<Mistake> known_mistakes(const RouterSpec& spec, const Symptoms& symptoms);

}  // namespace routerlab
