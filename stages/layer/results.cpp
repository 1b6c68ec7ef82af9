#include "stages/layer/results.h"

#include "core/results/json.h"

namespace routerlab::layer {

ROUTERLAB_JSON(Dependence, on, step, share, distinct_outputs, text)
ROUTERLAB_JSON(StepResult, step, tier, device, errors)
ROUTERLAB_JSON(LayerDetails, steps, dependences, compared, wrong_step, wrong_ranks, processes, rows_judged, rms_error,
               max_share_of_tolerance, against_recording)

LayerDetails LayerDetails::of(const Details& details) { return unpack<LayerDetails>(details); }
Details LayerDetails::packed() const { return pack(*this); }

const Dependence* LayerDetails::find(Factor on, Step step) const {
  const auto found =
      std::ranges::find_if(dependences, [&](const Dependence& one) { return one.on == on && one.step == step; });
  return found == dependences.end() ? nullptr : &*found;
}

bool LayerDetails::is_hidden(Step step) const {
  return find(Factor::run, step) != nullptr || (step == Step::combine && is_hidden(Step::experts));
}

std::string share_text(double share) {
  if (share > 0 && share < 1e-5) return "under 0.001%";
  return share >= 0.1 ? fmt::format("{:.0f}%", 100 * share) : fmt::format("{:.2g}%", 100 * share);
}

std::string error_text(double error) {
  std::string text = fmt::format("{:.1e}", error);
  if (text[text.size() - 2] == '0') text.erase(text.size() - 2, 1);
  return text;
}

}  // namespace routerlab::layer
