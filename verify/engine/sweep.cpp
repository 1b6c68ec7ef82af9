#include "verify/engine/sweep.h"

#include <algorithm>

#include "core/model/options.h"

namespace routerlab {
namespace {

struct Awkward {
  const char* name;
  const char* rule_of;  // a preset
  int hidden, experts, top_k;
  int groups = 1, top_groups = 1;
  DType dtype = DType::bf16;
};

// Sizes just off every usual tile, and the ends of what a router can be.
constexpr Awkward awkward[] = {
    {"one-expert", "mixtral-8x7b", 8, 1, 1},
    {"all-chosen", "gpt-oss-20b", 40, 5, 5},
    {"odd-sizes", "gpt-oss-20b", 129, 33, 3},
    {"odd-experts", "qwen3-30b", 1024, 65, 5},
    {"hidden-tail", "gpt-oss-20b", 1032, 127, 7},
    {"long-hidden-tail", "olmoe-1b-7b", 4160, 16, 1},
    {"largest-k", "kimi-k2", 256, 257, 32},
    {"most-experts", "deepseek-v4-flash", 512, 1024, 17},
    {"odd-groups", "deepseek-v3", 576, 60, 6, 5, 2},
    {"full-groups", "deepseek-v3", 192, 24, 4, 12, 2},
    {"wide-groups", "deepseek-v2", 320, 130, 3, 2, 1},
    {"fp16", "gpt-oss-20b", 2880, 48, 4, 1, 1, DType::fp16},
};

}  // namespace

std::vector<Preset> sweep_shapes() {
  std::vector<Preset> shapes;
  for (const Awkward& row : awkward) {
    RouterSpec spec = find_preset(row.rule_of).spec;
    spec.hidden = row.hidden;
    spec.experts = row.experts;
    spec.rule.top_k = row.top_k;
    spec.rule.groups = row.groups;
    spec.rule.top_groups = row.top_groups;
    spec.input_dtype = spec.weight_dtype = spec.bias_dtype = row.dtype;
    shapes.push_back({row.name, spec});
  }
  for (const Preset& preset : presets()) {
    // A sweep tries shapes. A kernel that was written without a further option is not wrong for that.
    if (!options_to_follow(preset.spec).empty()) continue;
    if (std::ranges::count(shapes, preset.spec, &Preset::spec) == 0) shapes.push_back(preset);
  }
  return shapes;
}

}  // namespace routerlab
