#include "runtime/client/tier_list.h"

#include <algorithm>

#include "core/support/names.h"
#include "runtime/client/composite.h"
#include "runtime/protocol/tier_name.h"

namespace routerlab {

std::vector<ListedTier> list_tiers(std::string_view list, const StageInfo& stage,
                                   const std::vector<std::string>& recordings) {
  std::vector<ListedTier> tiers;
  const auto add = [&](const std::string& name, bool named) {
    const auto known =
        std::find_if(tiers.begin(), tiers.end(), [&](const ListedTier& tier) { return tier.name == name; });
    if (known == tiers.end()) return tiers.push_back({name, named});
    known->named |= named;
  };
  for (const std::string& piece : split(list, ',')) {
    const std::string name(trimmed(piece));
    const std::string lower = lower_case(name);
    if (lower == "all" || lower == "peers") {
      for (const RegisteredTier& tier : stage.tiers) {
        if ((tier.kind == TierKind::peer) == (lower == "peers")) add(tier.name, false);
      }
      if (lower == "peers") continue;
      for (const std::string& recording : recordings) add(std::string(recording_prefix) + recording, false);
    } else if (name.starts_with(recording_prefix)) {
      if (std::count(recordings.begin(), recordings.end(), name.substr(recording_prefix.size())) == 0) {
        throw bad_input("there is no '{}' to run here: the recordings are {}", name,
                        recordings.empty() ? "none" : join(recordings, ", "));
      }
      add(name, true);
    } else {
      parse_tier_name(name, &stage);
      add(find_registered(name) != nullptr ? lower : name, true);
    }
  }
  return tiers;
}

std::vector<std::string> files_of_tiers(std::string_view list) {
  std::vector<std::string> files;
  for (const std::string& name : split(list, ',')) {
    try {
      for (const TierChoice& choice : parse_tier_name(trimmed(name)).choices()) files.push_back(choice.file());
    } catch (const Error&) {
      continue;
    }
  }
  return files;
}

bool needs_python(const std::vector<ListedTier>& tiers) {
  return std::any_of(tiers.begin(), tiers.end(), [](const ListedTier& tier) {
    return !tier.is_recording() && parse_tier_name(tier.name).needs_python();
  });
}

std::optional<TierInfo> open_tier(WorkerClient& worker, Workload& workload, const ListedTier& tier,
                                  const StageInfo& stage, const std::optional<std::string>& step,
                                  TierOutcome& outcome) {
  outcome.name = tier.name;
  outcome.named = tier.named;
  outcome.stage = stage.name;
  const auto stop = [&](Verdict verdict, std::string reason) {
    outcome.verdict = verdict;
    outcome.reason = std::move(reason);
    return std::nullopt;
  };
  TierInfo info;
  try {
    info = stage.is_composite() ? workload.composite()->open(worker, tier.name) : worker.open(tier.name, stage);
  } catch (const TierCrash& crash) {
    return stop(Verdict::crashed, fmt::format("while loading: {}", crash.what()));
  }
  if (stage.pair && step && info.does(*step)) info.stage = step;
  outcome.device = info.device;
  outcome.files = info.files;
  outcome.stage = info.stage.value_or(stage.name);
  if (!info.unavailable.empty()) return stop(Verdict::skipped, info.unavailable);
  const bool covers =
      !step || step == outcome.stage || info.does(*step) ||
      (info.stage ? step == stage.name && (!stage.pair || stage.is_first(*info.stage)) : stage.is_first(*step));
  if (!covers)
    return stop(Verdict::unsupported, fmt::format("it is a {} tier, and --stage is {}", outcome.stage, *step));
  return info;
}

ExitCode exit_code_of(const std::vector<TierOutcome>& outcomes) {
  std::map<std::string, bool> named_ran;  // over every shape
  bool any_ran = false;
  for (const TierOutcome& outcome : outcomes) {
    if (outcome.verdict == Verdict::fail || outcome.verdict == Verdict::crashed) return ExitCode::check_failed;
    any_ran |= outcome.verdict == Verdict::pass;
    if (outcome.named) named_ran[outcome.name] |= outcome.verdict == Verdict::pass;
  }
  const bool all_ran = std::all_of(named_ran.begin(), named_ran.end(), [](const auto& entry) { return entry.second; });
  return any_ran && all_ran ? ExitCode::ok : ExitCode::machine_unable;
}

}  // namespace routerlab
