// All that an MoE layer does before its experts: norm, logits, gate and align (docs/prologue.md).
#pragma once

#include "stages/align/info.h"
#include "stages/norm/info.h"

namespace routerlab {

constexpr const char* gpu_prologue_name = "prologue";
constexpr const char* cpu_prologue_name = "cpu-twin";

const StageInfo& prologue_info();

}  // namespace routerlab
