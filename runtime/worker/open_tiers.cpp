#include "runtime/worker/open_tiers.h"

#include <algorithm>

#include "core/support/error.h"
#include "core/support/text.h"
#include "runtime/worker/opening.h"

namespace routerlab {
namespace {

TierInfo dispatch_info(const std::vector<DispatchPiece>& pieces, const StageInfo& stage, const std::string& name) {
  for (const DispatchPiece& piece : pieces) {
    if (!(*piece.tier)->info().unavailable.empty()) return (*piece.tier)->info();
  }
  TierInfo whole = (*pieces.front().tier)->info();
  for (const DispatchPiece& piece : pieces) {
    const TierInfo info = (*piece.tier)->info();
    if (info.device != whole.device) throw bad_input("'{}' mixes CPU and GPU tiers: keep to one device", name);
    if (stage.is_second(info.stage.value_or("")) != stage.is_second(whole.stage.value_or(""))) {
      throw bad_input("'{}' dispatches between a {} and a tier that comes before one: pair them with +", name,
                      stage.pair->second);
    }
    whole.preconditions.insert(info.preconditions.begin(), info.preconditions.end());
    if (info.stage != whole.stage) whole.stage.reset();
    std::erase_if(whole.other_steps, [&](const auto& step) { return std::ranges::count(info.other_steps, step) == 0; });
    // Two invariant tiers need not agree with each other.
    whole.batch_invariant &= piece.tier == pieces.front().tier;
  }
  return whole;
}

TierInfo pair_info(TierInfo first, const TierInfo& second, const StageInfo& stage, const std::string& name) {
  const StepPair& pair = *stage.pair;
  if (second.unavailable.empty()) {
    if (first.stage.value_or(pair.first) != pair.first || second.stage != pair.second)
      throw bad_input("in '{}', put a {} tier before the + and a {} tier after it", name, pair.first, pair.second);
    if (second.device != first.device) throw bad_input("'{}' mixes CPU and GPU tiers: keep to one device", name);
  }
  first.preconditions.insert(second.preconditions.begin(), second.preconditions.end());
  return {stage.name, first.device, first.batch_invariant && second.batch_invariant, second.unavailable,
          first.preconditions};
}

}  // namespace

OpenTier::OpenTier(const StageTiers& stage, const TierChoice& choice, rl_tier_opener opener) {
  const Opening opening;
  tier_ = stage.open(choice, opener);
  files_ = choice.kind == TierKind::built_in  ? built_in_files()
           : choice.kind == TierKind::library ? opening.files(choice.target)
                                              : opening.files();
}

TierState* OpenTier::state(const Resident& problem, int copy) {
  auto& states = states_[&problem];
  while (std::ssize(states) <= copy) states.push_back(tier_->prepare(problem, static_cast<int>(states.size())));
  return states[copy].get();
}

std::vector<DispatchPiece> OpenTiers::open(const StageInfo& stage, const std::vector<TierChoice>& choices,
                                           const std::string& step) {
  const StageTiers& own = *std::ranges::find(stages_, &stage, [](const StageTiers& one) { return &one.info; });
  const auto piece_of = [&](const TierChoice& choice) -> DispatchPiece {
    return {choice,
            &tiers_.try_emplace({stage.name, choice.target, choice.parameters}, own, choice, opener_).first->second};
  };
  std::vector<DispatchPiece> pieces;
  for (TierChoice choice : choices) {
    // Each half of a pair is a tier of its own.
    if (stage.pair && std::ranges::count((*piece_of(choice).tier)->info().other_steps, step) > 0)
      choice.parameters += (choice.parameters.empty() ? "stage=" : "&stage=") + step;
    pieces.push_back(piece_of(choice));
  }
  return pieces;
}

Pipeline& OpenTiers::pipeline(const Case& which) {
  const std::string& name = which.tier;
  const StageInfo& stage = stage_of(which.stage);
  if (const auto known = pipelines_.find({which.stage, name}); known != pipelines_.end()) return known->second;
  TierName parsed = parse_tier_name(name, &stage);
  if (parsed.links.size() > 1 && !stage.links.empty()) parsed = {{{TierKind::built_in, chain_target, name}}};
  Pipeline pipeline{.second_named = !parsed.second.empty()};
  pipeline.first = open(stage, parsed.first, pipeline.second_named && stage.pair ? stage.pair->first : which.stage);
  TierInfo& info = pipeline.info = dispatch_info(pipeline.first, stage, name);
  if (pipeline.second_named && !stage.pair)
    throw bad_input("in '{}', the {} has no steps to pair with +", name, stage.noun);

  if (stage.pair && !pipeline.second_named) parsed.second = {{TierKind::built_in, stage.pair->gpu_tier}};
  for (TierChoice& choice : parsed.second) {
    if (choice.target == stage.pair->gpu_tier && info.device == Device::cpu) choice.target = stage.pair->cpu_tier;
  }
  pipeline.second = open(stage, parsed.second, stage.pair ? stage.pair->second : "");
  if (pipeline.second_named && info.unavailable.empty())
    info = pair_info(info, dispatch_info(pipeline.second, stage, name), stage, name);
  for (const auto* pieces : {&pipeline.first, &pipeline.second}) {
    if (pieces == &pipeline.second && !pipeline.second_named) break;
    for (const DispatchPiece& piece : *pieces) {
      info.files.insert(piece.tier->files().begin(), piece.tier->files().end());
      for (const std::string& warning : (*piece.tier)->info().warnings) add_once(info.warnings, warning);
    }
  }
  return pipelines_[{which.stage, name}] = std::move(pipeline);
}

std::map<std::string, std::string> OpenTiers::versions() const {
  std::map<std::string, std::string> versions;
  for (const auto& [key, tier] : tiers_) versions.merge(tier->versions());
  return versions;
}

void OpenTiers::forget_states(const Resident& problem) {
  for (auto& [key, tier] : tiers_) tier.forget_states(problem);
  forget_launches();
}

void OpenTiers::forget_launches() {
  for (auto& [name, pipeline] : pipelines_) pipeline.copies_launched = 0;
}

}  // namespace routerlab
