// The tables that sort pairs by expert and pad each expert to whole blocks (docs/align.md).
#pragma once

#include "stages/layout/info.h"
#include "stages/route/info.h"

namespace routerlab {

namespace checks {
constexpr const char* unused = "unused";
constexpr const char* order = "order";
}  // namespace checks

constexpr const char* align_step = "align";
constexpr const char* gate_align_step = "gate-align";

constexpr const char* gpu_align_name = "align";
constexpr const char* cpu_align_name = "cpu-align";

const StageInfo& align_info();

}  // namespace routerlab
