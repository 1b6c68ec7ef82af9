#include "runtime/worker/open_tiers.h"

#include "core/support/names.h"
#include "runtime/plugins/built_in.h"
#include "runtime/worker/opening.h"
#include "stages/route/tiers/plugin.h"

namespace routerlab {
namespace {

TierInfo dispatch_info(const std::vector<DispatchPiece>& pieces, const std::string& name) {
  for (const DispatchPiece& piece : pieces) {
    if (!(*piece.tier)->info().unavailable.empty()) return (*piece.tier)->info();
  }
  TierInfo whole = (*pieces.front().tier)->info();
  for (const DispatchPiece& piece : pieces) {
    const TierInfo info = (*piece.tier)->info();
    if (info.device != whole.device) throw bad_input("'{}' mixes CPU and GPU tiers: keep to one device", name);
    if ((info.stage == Stage::gate) != (whole.stage == Stage::gate)) {
      throw bad_input("'{}' dispatches between a gate and a tier that takes hidden states: pair them with +", name);
    }
    whole.preconditions.insert(info.preconditions.begin(), info.preconditions.end());
    if (info.stage != whole.stage) whole.stage.reset();
    // Two invariant tiers need not agree with each other.
    whole.batch_invariant &= piece.tier == pieces.front().tier;
  }
  return whole;
}

}  // namespace

OpenTier::OpenTier(const TierChoice& choice, rl_tier_opener opener) {
  const Opening opening;
  if (choice.kind == TierKind::built_in) {
    tier_ = make_built_in(choice.target, choice.parameters);
    files_ = built_in_files();
  } else if (choice.kind == TierKind::library) {
    tier_ = open_library_tier(choice.target, choice.parameters);
    files_ = opening.files(choice.target);
  } else {
    tier_ = open_hosted_tier(opener, choice.target, choice.parameters);
    files_ = opening.files();
  }
}

TierState* OpenTier::state(const ResidentFixture& fixture, int copy) {
  while (std::ssize(states_) <= copy) {
    states_.push_back(tier_->prepare(fixture.router(static_cast<int>(states_.size())), stream_of(fixture.device())));
  }
  return states_[copy].get();
}

std::vector<DispatchPiece> OpenTiers::open(const std::vector<TierChoice>& choices) {
  std::vector<DispatchPiece> pieces;
  for (const TierChoice& choice : choices) {
    OpenTier& tier = tiers_.try_emplace({choice.target, choice.parameters}, choice, opener_).first->second;
    pieces.push_back({choice, &tier});
  }
  return pieces;
}

Pipeline& OpenTiers::pipeline(const std::string& name) {
  if (const auto known = pipelines_.find(name); known != pipelines_.end()) return known->second;
  TierName parsed = parse_tier_name(name);
  Pipeline pipeline{.first = open(parsed.first), .gate_named = !parsed.gate.empty()};
  TierInfo& info = pipeline.info = dispatch_info(pipeline.first, name);

  if (!pipeline.gate_named) parsed.gate = {{TierKind::built_in, "gate"}};
  for (TierChoice& choice : parsed.gate) {
    if (choice.target == "gate" && info.device == Device::cpu) choice.target = "cpu-gate";
  }
  pipeline.gate = open(parsed.gate);
  if (pipeline.gate_named && info.unavailable.empty()) {
    const TierInfo gate = dispatch_info(pipeline.gate, name);
    if (gate.unavailable.empty()) {
      if (info.stage.value_or(Stage::logits) != Stage::logits || gate.stage != Stage::gate) {
        throw bad_input("in '{}', put a logits tier before the + and a gate tier after it", name);
      }
      if (gate.device != info.device) throw bad_input("'{}' mixes CPU and GPU tiers: keep to one device", name);
    }
    info = {Stage::route, info.device, info.batch_invariant && gate.batch_invariant, gate.unavailable,
            info.preconditions};
    info.preconditions.insert(gate.preconditions.begin(), gate.preconditions.end());
  }
  for (const auto* pieces : {&pipeline.first, &pipeline.gate}) {
    if (pieces == &pipeline.gate && !pipeline.gate_named) break;
    for (const DispatchPiece& piece : *pieces)
      info.files.insert(piece.tier->files().begin(), piece.tier->files().end());
  }
  return pipelines_[name] = std::move(pipeline);
}

std::map<std::string, std::string> OpenTiers::versions() const {
  std::map<std::string, std::string> versions;
  for (const auto& [key, tier] : tiers_) versions.merge(tier->versions());
  return versions;
}

void OpenTiers::forget_states() {
  for (auto& [key, tier] : tiers_) tier.forget_states();
  for (auto& [name, pipeline] : pipelines_) pipeline.copies_launched = 0;
}

}  // namespace routerlab
