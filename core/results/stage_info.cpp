#include "core/results/stage_info.h"

#include <algorithm>

#include "core/support/error.h"
#include "core/support/text.h"

namespace routerlab {
namespace {

std::vector<const StageInfo*>& stages() {
  static std::vector<const StageInfo*> all;
  return all;
}

const StageInfo& require_stage(const std::string& step, const std::string& text, const std::string& what) {
  std::vector<std::string> names;
  for (const StageInfo* stage : stages()) {
    if (std::ranges::count(stage->steps, step) > 0) return *stage;
    names.insert(names.end(), stage->steps.begin(), stage->steps.end());
  }
  throw bad_input("{} cannot be '{}': use one of {}", what, text, join(names, ", "));
}

}  // namespace

std::vector<Check> StageInfo::all_checks() const {
  std::vector<Check> all = value_checks;
  all.emplace_back(checks::guards);
  if (per_token) all.insert(all.end(), {checks::determinism, checks::invariance});
  if (!is_composite()) all.insert(all.end(), {checks::probes, checks::races, checks::dispatch, checks::warmup});
  if (chooses_experts) all.emplace_back(checks::gradients);
  return all;
}

bool StageInfo::is_value_check(const Check& check) const { return std::ranges::count(value_checks, check) > 0; }

void register_stage(const StageInfo& stage) {
  if (std::ranges::count(stages(), &stage) == 0) stages().push_back(&stage);
}

const std::vector<const StageInfo*>& known_stages() { return stages(); }

std::string step_in(const std::string& stage) { return stage.substr(0, stage.find(',')); }

const StageInfo& stage_of(const std::string& step) {
  return step.empty() ? *stages().at(0) : require_stage(step_in(step), step, "a stage");
}

std::string parse_step(const std::string& text, const std::string& what) {
  std::string step = lower_case(trimmed(text));
  require_stage(step, text, what);
  return step;
}

}  // namespace routerlab
