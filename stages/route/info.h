// The router: hidden states to logits, then to experts and their weights (docs/routing.md).
#pragma once

#include "core/results/stage_info.h"

namespace routerlab {

namespace checks {
constexpr const char* logits = "logits";
constexpr const char* routing = "routing";
constexpr const char* weights = "weights";
}  // namespace checks

const StageInfo& route_info();

}  // namespace routerlab
