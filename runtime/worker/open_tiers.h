// The tiers that the worker has opened, and what their names are made of.
#pragma once

#include "runtime/worker/tier.h"

namespace routerlab {

// One tier, with its state for each copy of each problem's constants. Every name that mentions it shares it.
class OpenTier {
 public:
  OpenTier(const StageTiers& stage, const TierChoice& choice, rl_tier_opener opener);

  Tier* operator->() const { return tier_.get(); }
  const TierFiles& files() const { return files_; }
  TierState* state(const Resident& problem, int copy);
  void forget_states(const Resident& problem) { states_.erase(&problem); }

 private:
  std::unique_ptr<Tier> tier_;
  TierFiles files_;
  std::map<const Resident*, std::vector<std::unique_ptr<TierState>>> states_;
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
  void forget_states(const Resident& problem);
  void forget_launches();

 private:
  std::vector<DispatchPiece> open(const StageInfo& stage, const std::vector<TierChoice>& choices,
                                  const std::string& step);

  std::span<const StageTiers> stages_;
  rl_tier_opener opener_;
  std::map<std::array<std::string, 3>, OpenTier> tiers_;      // by stage, target and parameters
  std::map<std::array<std::string, 2>, Pipeline> pipelines_;  // by step and name
};

}  // namespace routerlab
