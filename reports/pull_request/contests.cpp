#include "reports/pull_request/contests.h"

#include <algorithm>

#include "core/support/names.h"
#include "reports/pages/profile/timing_text.h"
#include "reports/pages/sections.h"
#include "reports/print/printable.h"
#include "runtime/protocol/tier_name.h"

namespace routerlab {
namespace {

constexpr size_t most_label_characters = 60;

// The tier's own stage and the method nearest to serving come first.
std::vector<std::pair<std::string, Method>> tables_for(const ProfileRun& run, const ProfiledTier& tier,
                                                       const ContestChoice& choice) {
  std::vector<std::pair<std::string, Method>> tables;
  for (const std::string& stage : stages_from(run, tier.stage)) {
    for (const Method method : methods_by_preference) {
      if ((!choice.stage || choice.stage == step_in(stage)) && choice.method.value_or(method) == method)
        tables.emplace_back(stage, method);
    }
  }
  return tables;
}

std::string usual_baseline(const ProfileRun& run, const ProfiledTier& tier, const ContestChoice& choice) {
  for (const auto& [stage, method] : tables_for(run, tier, choice)) {
    for (const Timing* timing : timings_of(run, stage, method)) {
      if (timing->tier == tier.name && !timing->baseline.empty()) return timing->baseline;
    }
  }
  // It has no times beside another's, and still gets its section.
  const auto other = std::ranges::find_if(run.timings, [](const Timing& timing) { return !timing.baseline.empty(); });
  return other == run.timings.end() ? "" : other->baseline;
}

// Another library's kernel, or a pair or a dispatch of only such.
bool is_peer(const ProfiledTier& tier, const StageInfo& stage) {
  if (tier.details.number(peer_key)) return true;
  try {
    return std::ranges::all_of(parse_tier_name(tier.name).choices(), [&](const TierChoice& piece) {
      return piece.kind == TierKind::peer || std::ranges::count(stage.baselines, piece.target) > 0;
    });
  } catch (const Error&) {
    return false;  // a file may name tiers that this version lacks
  }
}

void add_peers(Contest& contest, const Evidence& evidence) {
  const StageInfo& stage = stage_of(contest.run->stage);
  for (const ProfiledTier& tier : contest.run->tiers) {
    if (tier.name == contest.baseline.name || tier.name == contest.candidate.name) continue;
    // A peer that does only the first step of a pair is timed at the whole with a second step of ours.
    const bool is_whole = !stage.pair || std::ranges::count(contest.stages, tier.stage) > 0;
    if (((tier.verdict == Verdict::pass && is_whole) || has_failed(tier)) && is_peer(tier, stage))
      contest.peers.push_back(side_of(tier.name, evidence, *contest.environment, *contest.run));
  }
}

// A kernel that a server does not launch is of no use, however right it is.
void add_traces(Contest& contest, const Evidence& evidence) {
  contest.traces = traces_in(evidence);
  for (const TierResult* trace : contest.traces) {
    if (!has_failed(*trace) || contest.candidate.standing == Standing::failed) continue;
    contest.candidate.standing = Standing::failed;
    contest.candidate.why = fmt::format("in the trace {}: {}", trace->name, trace->reason);
  }
}

void add_contests(std::vector<Contest>& contests, const Evidence& evidence, const ContestChoice& choice,
                  const Environment& environment, const ProfileRun& run) {
  std::vector<Contest> chosen, others;
  for (const ProfiledTier& tier : run.tiers) {
    if (is_objection(tier)) continue;
    const std::string baseline = choice.baseline.empty() ? usual_baseline(run, tier, choice) : choice.baseline;
    if (baseline == tier.name || std::ranges::count(run.tiers, baseline, &ProfiledTier::name) == 0) continue;
    Contest contest{&environment,
                    &run,
                    side_of(baseline, evidence, environment, run),
                    side_of(tier.name, evidence, environment, run),
                    {},
                    choice.method.value_or(tier.device == Device::cpu ? Method::host_clock : Method::behind_producer)};
    for (const auto& [stage, method] : tables_for(run, tier, choice)) {
      const bool has_room = contest.stages.empty() || (has_separate_steps(stage) && method == contest.method);
      if (!has_room || bouts_of(contest, stage, method).empty()) continue;
      contest.stages.push_back(stage);
      contest.method = method;
    }
    add_peers(contest, evidence);
    add_traces(contest, evidence);
    if (choice.candidates.empty() ? tier.named : std::ranges::count(choice.candidates, tier.name) > 0) {
      chosen.push_back(std::move(contest));
    } else if (choice.candidates.empty() && (!contest.stages.empty() || has_failed(tier))) {
      others.push_back(std::move(contest));
    }
  }
  std::ranges::move(chosen.empty() ? others : chosen, std::back_inserter(contests));
}

// The folders of a file mean nothing to a reviewer.
std::string usual_label(const std::string& name) {
  const size_t slash = name.rfind('/', name.find('?'));
  return slash == std::string::npos || name.find_first_of("@+") != std::string::npos ? name : name.substr(slash + 1);
}

void add_labels(std::vector<Contest>& contests, Labels given) {
  std::vector<Side*> sides;
  for (Contest& contest : contests) {
    if (given.contains("")) given.emplace(contest.candidate.name, given.at(""));
    sides.insert(sides.end(), {&contest.baseline, &contest.candidate});
    for (Side& peer : contest.peers) sides.push_back(&peer);
  }
  Labels all;
  for (const Side* side : sides)
    all[side->name] = given.contains(side->name) ? given[side->name] : usual_label(side->name);
  for (Side* side : sides) {
    side->label = all[side->name];
    if (std::ranges::count(all, side->label, &Labels::value_type::second) > 1)
      side->label = given.contains(side->name) ? fmt::format("{} ({})", side->label, side->name) : side->name;
    side->label = clipped_line(side->label, 3 * most_label_characters);
  }
}

void add_quickest_peer(Bout& bout, const Contest& contest, const std::string& stage, Method method) {
  for (const Side& peer : contest.peers) {
    const Timing* timing = contest.run->find(peer.name, stage, method, bout.batch_size);
    if (timing == nullptr || peer.standing == Standing::failed) continue;
    const std::optional<Speedup> lead = speedup_over(*bout.baseline, *timing);
    if (!lead || !(lead->verdict ? lead->verdict == Speed::faster : lead->ratio > 1 + least_effect)) continue;
    if (bout.peer != nullptr && bout.peer_timing->median_us <= timing->median_us) continue;
    bout.peer = &peer;
    bout.peer_timing = timing;
  }
}

}  // namespace

Labels parse_labels(const std::vector<std::string>& given, const std::vector<std::string>& tiers) {
  Labels labels;
  for (const std::string& text : given) {
    std::string tier;  // the longest that fits, since a tier's parameters hold '=' too
    for (const std::string& name : tiers) {
      if (text.starts_with(name + "=") && name.size() > tier.size()) tier = name;
    }
    const std::string label(trimmed(std::string_view(text).substr(tier.empty() ? 0 : tier.size() + 1)));
    if (tier.empty() && label.find('=') != std::string::npos)
      throw bad_input("--label '{}' is for no tier of this run: write TIER=LABEL, with the tier as you gave it", text);
    if (label.empty() || label.size() > most_label_characters || label.find('\n') != std::string::npos)
      throw bad_input("--label '{}' needs a label of 1 to {} characters, on one line", text, most_label_characters);
    if (!labels.emplace(tier, label).second) throw bad_input("--label '{}' is its tier's second: give one", text);
  }
  return labels;
}

std::vector<Contest> find_contests(const Evidence& evidence, const ContestChoice& choice) {
  std::vector<Contest> contests;
  std::vector<std::string> tiers;
  for (const ProfileResults& results : evidence.profiled) {
    for (const ProfileRun& run : results.runs) {
      for (const ProfiledTier& tier : run.tiers) add_once(tiers, tier.name);
      add_contests(contests, evidence, choice, results.environment, run);
    }
  }
  std::vector<std::string> asked = choice.candidates;
  if (!choice.baseline.empty()) asked.push_back(choice.baseline);
  for (const std::string& name : asked) {
    if (std::ranges::count(tiers, name) == 0)
      throw bad_input("no profile has the tier '{}': they have {}", name, join(tiers, ", "));
  }
  const auto says_something = [](const Contest& contest) {
    return contest.baseline.standing == Standing::failed || contest.candidate.standing == Standing::failed ||
           !contest.stages.empty();
  };
  if (std::ranges::none_of(contests, says_something)) {
    throw bad_input(
        "no profile has a candidate and a baseline timed at the same stage by the same method. Time both in one run, "
        "as in router-profile --baseline A --tiers B, and check --baseline, --stage and --method here. The profiles "
        "have {}",
        tiers.empty() ? "no tiers" : join(tiers, ", "));
  }
  add_labels(contests, choice.labels);
  return contests;
}

std::vector<Bout> bouts_of(const Contest& contest, const std::string& stage, Method method) {
  std::vector<Bout> bouts;
  bool met = false;
  for (const Timing* timing : timings_of(*contest.run, stage, method)) {
    if (timing->tier != contest.baseline.name && timing->tier != contest.candidate.name) continue;
    if (bouts.empty() || bouts.back().batch_size != timing->batch_size) bouts.push_back({timing->batch_size});
    Bout& bout = bouts.back();
    (timing->tier == contest.baseline.name ? bout.baseline : bout.candidate) = timing;
    bout.unverified = bout.candidate != nullptr && !contest.candidate.verifies(*contest.run, *bout.candidate);
    if (bout.baseline == nullptr || bout.candidate == nullptr) continue;
    met = true;
    add_quickest_peer(bout, contest, stage, method);
    if (bout.unverified) continue;
    bout.speedup = speedup_over(*bout.baseline, *bout.candidate);
    if (bout.peer != nullptr) bout.speedup_over_peer = speedup_over(*bout.peer_timing, *bout.candidate);
  }
  return met ? bouts : std::vector<Bout>{};
}

std::vector<Bout> bouts_of(const Contest& contest, Method method) {
  std::vector<Bout> bouts;
  for (const std::string& stage : contest.stages)
    std::ranges::copy(bouts_of(contest, stage, method), std::back_inserter(bouts));
  return bouts;
}

std::string hardware_name(const Contest& contest) {
  const bool on_host = contest.method == Method::host_clock || contest.environment->gpu.empty();
  return on_host ? contest.environment->cpu : contest.environment->gpu;
}

}  // namespace routerlab
