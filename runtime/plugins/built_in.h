// The factories of the tiers in registry.def, and what those tiers share.
#pragma once

#include "runtime/plugins/tier.h"

namespace routerlab {

// "key=value&other=2". A factory takes the keys that it knows, and any left over are an error.
class TierParameters {
 public:
  TierParameters(std::string tier, const std::string& text);
  std::optional<std::string> take_text(const std::string& key);
  std::optional<int> take_integer(const std::string& key);
  void require_all_taken() const;

 private:
  std::string tier_;
  std::map<std::string, std::string> values_;
  std::vector<std::string> known_;
};

#define CPU_TIER(name, stage, factory, description) std::unique_ptr<Tier> factory(TierParameters& parameters);
#define GPU_TIER CPU_TIER
#define ALIAS(name, dispatch, description)
#define PEER(name, description)
#include "stages/route/tiers/registry.def"
#undef CPU_TIER
#undef GPU_TIER

std::unique_ptr<Tier> make_built_in(const std::string& name, const std::string& parameters);

// Stands in for a tier that this machine cannot run.
std::unique_ptr<Tier> make_unavailable(Device device, std::string reason, std::optional<Stage> stage = std::nullopt);

// Of our two gates.
constexpr Contract gate_contract{
    .declaration = {.scores_precision = DType::fp32, .weights_precision = DType::fp32, .takes_padding = true}};

}  // namespace routerlab
