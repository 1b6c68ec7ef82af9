#include "stages/route/diagnosis/missing_declaration.h"

#include <algorithm>
#include <bit>
#include <functional>

#include "core/support/names.h"
#include "stages/route/judge/weight_bias.h"

namespace routerlab {
namespace {

struct Habit {
  std::string declaration;
  std::function<void(Declaration&)> apply;
};

std::vector<Habit> possible_habits(const Truth& truth, const Outputs& outputs, const RouteJudgement& judgement) {
  const RouterSpec spec = spec_of(truth.router, truth.tokens);
  const DType narrow = spec.input_dtype == DType::fp16 ? DType::fp16 : DType::bf16;
  const Precision precision = Precision::of(outputs, outputs.declaration);
  const auto narrowed = [&](const char* name) { return fmt::format("{}_precision=\"{}\"", name, name_of(narrow)); };
  const bool routes = outputs.ids || outputs.weights;
  std::vector<Habit> habits;
  if (outputs.weights && spec.rule.scale != 1) {
    habits.push_back({"defers_scale=True", [](Declaration& d) { d.defers_scale = true; }});
  }
  if (routes && spec.rule.scoring == Scoring::sigmoid) {
    habits.push_back({"tanh_sigmoid=True", [](Declaration& d) { d.tanh_sigmoid = true; }});
  }
  // Errors far smaller than its rounding are no sign of a narrow type, though declaring one would hide them.
  if (outputs.weights && !judgement.faults.contains(checks::logits) &&
      judgement.weights.max_relative < unit_roundoff(narrow) / 8)
    return habits;
  if (outputs.weights && precision.weights == DType::fp32) {
    habits.push_back({narrowed("weights"), [=](Declaration& d) { d.weights_precision = narrow; }});
  }
  if (precision.logits == DType::fp32) {
    habits.push_back({narrowed("logits"), [=](Declaration& d) { d.logits_precision = narrow; }});
  }
  if (routes && precision.scores == DType::fp32) {
    habits.push_back({narrowed("scores"), [=](Declaration& d) { d.scores_precision = narrow; }});
  }
  if (spec.has_bias) habits.push_back({"rounds_before_bias=True", [](Declaration& d) { d.rounds_before_bias = true; }});
  return habits;
}

}  // namespace

std::string missing_declaration(const Truth& truth, const Outputs& outputs, bool is_recording) {
  const Outputs sample = outputs.first(256);
  const RouteJudgement on_sample = judge(truth, sample);
  const std::vector<Habit> habits = possible_habits(truth, outputs, on_sample);
  std::vector<unsigned> subsets;
  for (unsigned subset = 1; subset < 1U << habits.size(); ++subset) subsets.push_back(subset);
  std::stable_sort(subsets.begin(), subsets.end(),
                   [](unsigned a, unsigned b) { return std::popcount(a) < std::popcount(b); });

  // Rounding and habits touch nearly every token. A rare fault that a looser tolerance would hide is not one of them.
  int64_t sample_faults = 0;
  for (const auto& [check, count] : on_sample.faults) sample_faults += count;
  const bool only_ids = !outputs.logits && !outputs.weights;
  if (!only_ids && sample_faults * 8 < sample.rows()) return {};

  for (const unsigned subset : subsets) {
    Declaration declared = outputs.declaration;
    std::vector<std::string> names;
    for (size_t i = 0; i < habits.size(); ++i) {
      if ((subset >> i & 1U) == 0) continue;
      habits[i].apply(declared);
      names.push_back(habits[i].declaration);
    }
    if (judge(truth, sample, declared).faults.empty() && judge_with_bias(truth, outputs, declared).faults.empty()) {
      return fmt::format(
          "{} {}. If that is meant, declare it {}.", declaration_hint_opening, join(names, ", "),
          is_recording ? "as attributes of the recording's group" : "in @routerlab.tier(...), or in rl_tier");
    }
  }
  return {};
}

}  // namespace routerlab
