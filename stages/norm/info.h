// The residual add and RMSNorm that feed the router (docs/norm.md).
#pragma once

#include "core/results/stage_info.h"

namespace routerlab {

namespace checks {
constexpr const char* norm = "norm";
constexpr const char* residual = "residual";
}  // namespace checks

constexpr const char* gpu_norm_name = "norm";
constexpr const char* cpu_norm_name = "cpu-norm";

const StageInfo& norm_info();

}  // namespace routerlab
