// The layer's hooks into the verifier.
#include "stages/experts/info.h"
#include "stages/layer/audit.h"
#include "stages/layer/report.h"
#include "stages/layer/setup.h"
#include "stages/norm/info.h"

namespace routerlab {
namespace {

class LayerJudge : public StageJudge {
 public:
  const StageInfo& info() const override { return layer_info(); }
  // They belong to each step's own stage.
  std::vector<probes::Probe> probes() const override { return {}; }

  void audit(Subject& subject, Trial& trial) const override {
    layer::audit_layer(subject, dynamic_cast<const layer::LayerTrial&>(trial));
  }

  bool has_judged_values(const Details& details) const override { return details.number("rows_judged") > 0; }

  // A saved failure holds its norm, with all that the flags chose.
  ReplayFlags replay_flags(const VerifySettings& settings, const Fixture& evidence) const override {
    ReplayFlags flags = judge_of(experts_info().name).replay_flags(settings, evidence);
    std::erase_if(flags, [](const auto& flag) { return norm_info().has_flag("--" + flag.first); });
    return flags;
  }
};

}  // namespace

Stage layer_stage() {
  static const LayerJudge judge;
  return {judge, layer::layer_report(), make_setup<layer::LayerSetup>};
}

}  // namespace routerlab
