// What a command asks its worker about the steps after routing, and what comes back.
#pragma once

#include "runtime/protocol/requests.h"
#include "runtime/protocol/tier_name.h"
#include "stages/layout/shapes.h"

namespace routerlab {

constexpr const char* gpu_layout_name = "layout";
constexpr const char* cpu_layout_name = "cpu-layout";

// The layout tiers that have a name. They are a list of their own, since they take no part in a route.
const std::vector<RegisteredTier>& registered_layout_tiers();

// One target and its parameters. Throws bad_input for anything else.
TierChoice parse_layout_tier(std::string_view name);

struct LayoutTierInfo {
  Device device = Device::cpu;
  std::string unavailable;        // why this machine cannot run it
  std::vector<LayoutStep> steps;  // that it does itself
  std::map<std::string, std::string> versions;
};

struct LayoutCase {
  std::string tier;
  LayoutStep step = LayoutStep::layout;
  LayoutShape shape;
  bool pdl = true;
};

struct LayoutReply {
  std::string declined;    // why it did not run
  LayoutMatrices outputs;  // in the types that the tier returned. A table that it left out is absent
  std::vector<std::string> overruns;
};

}  // namespace routerlab
