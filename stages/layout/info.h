// The steps after routing: the tables, the rows that are sent, and the sum of what comes back (docs/parallelism.md).
#pragma once

#include "core/results/stage_info.h"

namespace routerlab {

namespace checks {
constexpr const char* tables = "tables";
constexpr const char* tokens = "tokens";
constexpr const char* replay = "replay";
constexpr const char* padding = "padding";
constexpr const char* round_trip = "round_trip";
constexpr const char* rank_invariance = "rank_invariance";
}  // namespace checks

constexpr const char* gpu_layout_name = "layout";
constexpr const char* cpu_layout_name = "cpu-layout";

const StageInfo& layout_info();

}  // namespace routerlab
