// What the engine is told of a stage, such as the router or the norm. docs/architecture.md shows where it fits.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

namespace routerlab {

// A stage has checks of values, under names of its own. These are the engine's.
using Check = std::string;
namespace checks {
constexpr const char* guards = "guards";
constexpr const char* determinism = "determinism";
constexpr const char* invariance = "invariance";
constexpr const char* probes = "probes";
constexpr const char* races = "races";
constexpr const char* dispatch = "dispatch";
constexpr const char* warmup = "warmup";
constexpr const char* gradients = "gradients";  // of a stage that chooses experts, and only if it is named
}  // namespace checks

enum class TierKind { built_in, peer, library, python };

// For A+B+C, a stage with links is asked for a built-in tier of this name, with the whole text as its parameters.
constexpr const char* chain_target = "+";

struct RegisteredTier {
  std::string name;  // unlike that of any other stage's tier
  TierKind kind;
  std::string description;
  std::string alias_of;  // a dispatch whose pieces pass on the cases that they decline
};

// Of router-verify and router-profile. Several stages may list one, and it then selects the first of them.
struct StageFlag {
  std::string name, type, help;
};

// A stage in two steps. A tier of the first does the whole with a built-in second, and A+B pairs any two.
struct StepPair {
  std::string first, second;
  std::string gpu_tier, cpu_tier;  // of the second
};

struct StageInfo {
  std::string name;                // also that of its main step
  std::string noun;                // "router"
  std::vector<std::string> steps;  // what a tier can do, and --stage can name
  std::optional<StepPair> pair;
  std::vector<Check> value_checks;
  std::vector<RegisteredTier> tiers;
  std::vector<std::string> baselines;  // for speed-ups, before the first tier
  std::vector<StageFlag> flags;
  std::string arguments;  // the tensors that its main step is given, in order: "ids,weights"
  // Whether each row of its results belongs to one token. Only then can batches be compared, split and reordered.
  bool per_token = true;
  std::string measured;              // the result whose differences are told in ULPs
  std::string value_noun = "value";  // one element of that
  bool chooses_experts = false;
  std::string recorded_datasets;  // in words. Empty if it has no recordings, as tiers or from --save-outputs
  // The stages that it is made of. It takes their tiers, and no flag selects it (runtime/client/composite.h).
  std::vector<const StageInfo*> parts;
  // The stages that do its work in turn. A+B+C of their tiers is one tier of its own, which the worker launches as one.
  std::vector<const StageInfo*> links;

  // Its own, then those of the engine that apply to it.
  std::vector<Check> all_checks() const;
  bool is_value_check(const Check& check) const;
  bool is_composite() const { return !parts.empty(); }
  bool has_flag(const std::string& flag) const { return std::ranges::count(flags, flag, &StageFlag::name) > 0; }
  // Into that order.
  template <class Result>
  void sort_by_check(std::vector<Result>& some) const {
    const std::vector<Check> all = all_checks();
    std::ranges::stable_sort(some, {}, [&](const Result& one) { return std::ranges::find(all, one.check); });
  }
  bool is_first(const std::string& step) const { return pair && pair->first == step; }
  bool is_second(const std::string& step) const { return pair && pair->second == step; }
};

// A program does this once for each stage, before all else. The first is the one that commands run unless told.
void register_stage(const StageInfo& stage);
const std::vector<const StageInfo*>& known_stages();

// A timing's stage may add a variant to its step: "dispatch, 8 ranks".
std::string step_in(const std::string& stage);
// The first for no name. Throws bad_input for one that is no stage's step.
const StageInfo& stage_of(const std::string& step);
// In any letter case. `what` names the setting in the error.
std::string parse_step(const std::string& text, const std::string& what);

}  // namespace routerlab
