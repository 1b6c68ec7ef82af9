#include "stages/norm/tiers/norm_tier.h"

#include "kernels/norm/cpu_norm.h"
#include "runtime/plugins/stage_plugin.h"
#include "stages/norm/info.h"

namespace routerlab {
namespace {

struct Settings : TierState {
  float epsilon = 0, gain_offset = 0, scale = 1;
};

class CpuNorm : public NormTier {
 public:
  CpuNorm() : NormTier(Device::cpu) {}

  void launch(TierState* state, Batch& batch) override { kernels::cpu_norm(problem_of(state, batch)); }
};

std::unique_ptr<Tier> make_cpu_norm(TierParameters& /*parameters*/) { return std::make_unique<CpuNorm>(); }

constexpr BuiltIn built_in[] = {{gpu_norm_name, "norm", Device::gpu, WITH_CUDA(make_gpu_norm)},
                                {cpu_norm_name, "norm", Device::cpu, make_cpu_norm}};

}  // namespace

std::unique_ptr<TierState> NormTier::prepare(const Resident& problem, int /*copy*/) {
  const auto number = [&](const char* name) { return static_cast<float>(problem.settings().number(name).value()); };
  auto settings = std::make_unique<Settings>();
  settings->epsilon = number("epsilon");
  settings->gain_offset = number("gain_offset");
  settings->scale = number("scale");
  return settings;
}

kernels::NormProblem NormTier::problem_of(const TierState* state, const Batch& batch) {
  const auto& settings = *static_cast<const Settings*>(state);
  return {batch["x"], batch["residual"], batch["gain"], settings.epsilon, settings.gain_offset, settings.scale};
}

StageTiers norm_tiers() {
  return {norm_info(), [](const TierChoice& choice, rl_tier_opener opener) {
            return open_stage_tier(norm_info(), built_in, choice, opener);
          }};
}

}  // namespace routerlab
