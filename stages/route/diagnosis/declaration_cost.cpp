#include "stages/route/diagnosis/declaration_cost.h"

#include <functional>

#include "core/support/names.h"

namespace routerlab {
namespace {

// A declaration that widens a tolerance. The others only say what the outputs mean.
struct Allowance {
  std::string name;
  std::function<void(Declaration&)> withdraw;
};

std::vector<Allowance> allowances_in(const Declaration& declared) {
  std::vector<Allowance> all;
  for (const auto& [name, member] :
       {std::pair("logits", &Declaration::logits_precision), std::pair("scores", &Declaration::scores_precision),
        std::pair("weights", &Declaration::weights_precision)}) {
    const DType type = (declared.*member).value_or(DType::fp32);
    if (type != DType::fp32)
      all.push_back(
          {fmt::format("{} {}", name_of(type), name), [at = member](Declaration& d) { d.*at = DType::fp32; }});
  }
  if (declared.rounds_before_bias)
    all.push_back({"rounds_before_bias", [](Declaration& d) { d.rounds_before_bias = false; }});
  if (declared.tanh_sigmoid) all.push_back({"tanh_sigmoid", [](Declaration& d) { d.tanh_sigmoid = false; }});
  if (declared.epsilon)
    all.push_back({fmt::format("epsilon {:g}", *declared.epsilon), [](Declaration& d) { d.epsilon.reset(); }});
  return all;
}

}  // namespace

std::vector<std::string> needed_declarations(const Truth& truth, const Outputs& outputs) {
  const Precision precision = Precision::of(outputs, outputs.declaration);
  Declaration declared = outputs.declaration;
  declared.logits_precision = precision.logits;
  declared.scores_precision = precision.scores;
  declared.weights_precision = precision.weights;
  std::vector<Allowance> allowances = allowances_in(declared);
  if (allowances.empty()) return {};

  Outputs widened = outputs.first(truth.logits.tokens());
  for (Matrix* floats : {&widened.logits, &widened.weights}) {
    if (*floats) *floats = floats->converted(DType::fp32);
  }
  // Most show on the first few tokens.
  const Outputs few = widened.first(64);
  const auto fails = [&](const Declaration& under) {
    return !judge(truth, few, under).faults.empty() || !judge(truth, widened, under).faults.empty();
  };
  // Where one can stand in for another, the earlier stays.
  std::vector<std::string> needed;
  for (auto allowance = allowances.rbegin(); allowance != allowances.rend(); ++allowance) {
    Declaration without = declared;
    allowance->withdraw(without);
    if (fails(without)) {
      needed.insert(needed.begin(), allowance->name);
    } else {
      declared = without;
    }
  }
  return needed;
}

}  // namespace routerlab
