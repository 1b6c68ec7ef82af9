// The tiers that the worker has opened, and what their names are made of.
#pragma once

#include "runtime/plugins/tier.h"
#include "runtime/protocol/tier_name.h"
#include "runtime/worker/host.h"
#include "runtime/worker/resident_fixture.h"

namespace routerlab {

// One tier, with its state for each copy of the router. Every name that mentions it shares it.
class OpenTier {
 public:
  OpenTier(const TierChoice& choice, rl_tier_opener opener);

  Tier* operator->() const { return tier_.get(); }
  const TierFiles& files() const { return files_; }
  TierState* state(const ResidentFixture& fixture, int copy);
  void forget_states() { states_.clear(); }

 private:
  std::unique_ptr<Tier> tier_;
  TierFiles files_;
  std::vector<std::unique_ptr<TierState>> states_;
};

struct DispatchPiece {
  TierChoice choice;
  OpenTier* tier;
};

// A whole name: a dispatch, and the gate that follows it wherever it stops at logits.
struct Pipeline {
  std::vector<DispatchPiece> first;
  std::vector<DispatchPiece> gate;
  bool gate_named = false;
  TierInfo info;
  int copies_launched = 0;  // tiers may pack weights at their first launch, which a graph must not capture
};

class OpenTiers {
 public:
  explicit OpenTiers(rl_tier_opener opener) : opener_(opener) {}

  Pipeline& pipeline(const std::string& name);
  std::map<std::string, std::string> versions() const;
  void forget_states();

 private:
  std::vector<DispatchPiece> open(const std::vector<TierChoice>& choices);

  rl_tier_opener opener_;
  std::map<std::pair<std::string, std::string>, OpenTier> tiers_;  // by target and parameters
  std::map<std::string, Pipeline> pipelines_;
};

}  // namespace routerlab
