// How a set of experts differs from the one that the formula gives.
#pragma once

#include <string>

#include "stages/route/judge/reference_routing.h"

namespace routerlab {

struct Flip {
  int32_t chosen = no_expert;
  double margin = 0;  // between the two experts, or between their groups
  std::string text;
};

// `ids` must be valid, distinct, within any quota, hold every shared expert, and not be the set of `routing`.
Flip describe_flip(const Router& router, const TokenRouting& routing, std::span<const int32_t> ids);

}  // namespace routerlab
