// The tiers that the worker has opened, and what their names are made of.
#pragma once

#include "runtime/worker/tier.h"

namespace routerlab {

// One tier, with its state for each copy of the constants. Every name that mentions it shares it.
class OpenTier {
 public:
  OpenTier(const StageTiers& stage, const TierChoice& choice, rl_tier_opener opener);

  Tier* operator->() const { return tier_.get(); }
  const TierFiles& files() const { return files_; }
  TierState* state(const Resident& problem, int copy);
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

// A whole name: a dispatch, and another that follows it wherever it stops at the first step of a pair.
struct Pipeline {
  std::vector<DispatchPiece> first;
  std::vector<DispatchPiece> second;
  bool second_named = false;
  TierInfo info;
  int copies_launched = 0;  // tiers may pack weights at their first launch, which a graph must not capture
};

class OpenTiers {
 public:
  OpenTiers(std::span<const StageTiers> stages, rl_tier_opener opener) : stages_(stages), opener_(opener) {}

  Pipeline& pipeline(const Case& which);
  std::map<std::string, std::string> versions() const;
  void forget_states();

 private:
  std::vector<DispatchPiece> open(const StageInfo& stage, const std::vector<TierChoice>& choices);

  std::span<const StageTiers> stages_;
  rl_tier_opener opener_;
  // A command runs one stage, so names do not meet.
  std::map<std::pair<std::string, std::string>, OpenTier> tiers_;  // by target and parameters
  std::map<std::string, Pipeline> pipelines_;
};

}  // namespace routerlab
