// The experts: two projections with an activation between them (docs/experts.md).
#pragma once

#include "core/results/stage_info.h"

namespace routerlab {

namespace checks {
constexpr const char* experts = "experts";
}  // namespace checks

constexpr const char* cpu_experts_name = "cpu-experts";

const StageInfo& experts_info();

}  // namespace routerlab
