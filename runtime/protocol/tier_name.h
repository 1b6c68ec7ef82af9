// The names of tiers: `A+B` pairs two steps, `A@1-16/B` dispatches on batch size, `A?key=value` passes
// parameters (docs/tiers.md). A stage that is made of others takes `A+B+STEP=C+...` (docs/layer.md).
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "core/model/router_spec.h"
#include "core/results/stage_info.h"

namespace routerlab {

// One piece of a dispatch.
struct TierChoice {
  TierKind kind = TierKind::built_in;
  std::string target;  // "mma", "./libmine.so" or "mine.py:route"
  std::string parameters;
  int64_t first = 0;
  int64_t last = max_batch_size;
  bool passes_on = false;  // a case that it declines goes to the next piece

  std::string file() const;  // that holds it; empty if its name gives none
  bool operator==(const TierChoice&) const = default;
};

// What stands between two '+'.
struct TierLink {
  std::string step;  // before its '=', if it has one
  std::string text;  // the rest, which names a tier by itself
  std::vector<TierChoice> choices;
};

struct TierName {
  std::vector<TierChoice> first;
  std::vector<TierChoice> second;  // after '+'
  std::vector<TierLink> links;     // those two, and any more

  std::vector<TierChoice> choices() const;
  bool needs_python() const;
  bool has_callers_function() const;  // one that was handed to routerlab.verify
};

// Throws bad_input for bad syntax and unknown names. With a stage, the names of others than it and its parts are
// unknown.
TierName parse_tier_name(std::string_view text, const StageInfo* stage = nullptr);

// In any letter case. Null if that stage, or without one every stage, has no such tier.
const RegisteredTier* find_registered(std::string_view name, const StageInfo* stage = nullptr);

}  // namespace routerlab
