// The whole expert-parallel layer, as a chain of the other stages (docs/layer.md).
#pragma once

#include <array>

#include "core/results/stage_info.h"

namespace routerlab {

const StageInfo& layer_info();

namespace layer {

// In the order in which a token meets them. Each has the name of a step of another stage.
enum class Step { norm, route, layout, dispatch, align, experts, combine };
constexpr auto enum_names(Step /*tag*/) {
  return std::array{"norm", "route", "layout", "dispatch", "align", "experts", "combine"};
}
inline constexpr std::array all_steps = {Step::norm,  Step::route,   Step::layout, Step::dispatch,
                                         Step::align, Step::experts, Step::combine};

// The step's own name, but that the engine has a check called dispatch.
Check check_of(Step step);

constexpr const char* built_in_name = "built-in";
constexpr const char* exchange_name = "all-to-all";

}  // namespace layer
}  // namespace routerlab
