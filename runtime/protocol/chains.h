// A stage whose work other stages do in turn. There, A+B+C names one tier: theirs, which the worker launches as one.
#pragma once

#include "core/results/stage_info.h"

namespace routerlab {

// The stage is asked for a built-in tier of this name, with the whole text as its parameters.
constexpr const char* chain_target = "+";

// The stage does this once, before any of its names is read.
void register_chain(const StageInfo& stage, std::vector<const StageInfo*> links);
// Empty for any other stage.
std::vector<const StageInfo*> chained_stages(const StageInfo& stage);

}  // namespace routerlab
