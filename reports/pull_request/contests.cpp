#include "reports/pull_request/contests.h"

#include <algorithm>

#include "core/support/names.h"
#include "reports/pages/profile/timing_text.h"
#include "reports/pages/sections.h"

namespace routerlab {
namespace {

bool values_were_checked(const TierResult& tier) {
  const std::vector<Check> essential = report_of(tier.stage).essential_checks();
  const std::vector<Check>& wanted = essential.empty() ? stage_of(tier.stage).value_checks : essential;
  return std::ranges::any_of(tier.checks, [&](const CheckResult& check) {
    return check.verdict == Verdict::pass && std::ranges::count(wanted, check.check) > 0;
  });
}

// The audit judges each class of batch sizes, and the sizes of a class give the same bits.
void add_verified_sizes(std::set<int64_t>& sizes, const TierResult& tier) {
  if (tier.verdict != Verdict::pass || !values_were_checked(tier)) return;
  for (const CaseResult& one : tier.cases) {
    if (one.verdict == Verdict::pass) sizes.insert(one.batch_size);
  }
  if (!tier.invariance) return;
  for (const BitClass& one : tier.invariance->classes) sizes.insert(one.batch_sizes.begin(), one.batch_sizes.end());
}

// What differed between the run that verified a tier and the one that timed it, or nothing.
std::string other_build(const TierOutcome& verified, const Environment& then, const ProfileRun& timed,
                        const Environment& now) {
  const auto tier = std::ranges::find(timed.tiers, verified.name, &ProfiledTier::name);
  const std::vector<std::string> files = changed_files(verified.files, tier->files);
  if (!files.empty() || !verified.files.empty()) return join(files, ", ");
  return join(changed_files(then.versions, now.versions), ", ");  // a peer is known by its package's version
}

Side side_of(const std::string& name, const Evidence& evidence, const Environment& environment,
             const ProfileRun& timed) {
  Side side{name, Standing::unverified,
            evidence.verified.empty() ? "no results of router-verify were given"
                                      : "router-verify did not run it on this hardware and shape"};
  std::optional<std::string> failure;
  int best_fit = 0;
  for (const VerifyResults& results : evidence.verified) {
    for (const VerifyRun& run : results.runs) {
      const auto tier = std::ranges::find(run.tiers, name, &TierResult::name);
      if (tier == run.tiers.end() || &stage_of(run.stage) != &stage_of(timed.stage)) continue;
      const bool here = run.fixture.spec == timed.fixture.spec &&
                        (results.environment.gpu == environment.gpu || tier->device == Device::cpu);
      if (has_failed(*tier) && !failure) {
        const std::string& gpu = results.environment.gpu;
        failure = fmt::format("on {}{}: {}", run.fixture.name, gpu.empty() ? "" : ", " + gpu, last_line(tier->reason));
      }
      const int fit = !here ? 0
                            : 1 + (run.fixture.hash == timed.fixture.hash ? 1 : 0) +
                                  (values_were_checked(*tier) ? 2 : 0) + (has_failed(*tier) ? 4 : 0);
      const std::string changed = other_build(*tier, results.environment, timed, environment);
      if (here && !changed.empty()) side.why = fmt::format("another build was verified: {} changed since", changed);
      if (here && changed.empty()) add_verified_sizes(side.verified_sizes, *tier);
      if (fit <= best_fit || !changed.empty()) continue;
      best_fit = fit;
      side.run = &run;
      side.result = &*tier;
    }
  }
  for (const ProfileResults& results : evidence.profiled) {
    for (const ProfileRun& run : results.runs) {
      const auto tier = std::ranges::find(run.tiers, name, &ProfiledTier::name);
      if (!failure && tier != run.tiers.end() && has_failed(*tier))
        failure = fmt::format("while it was timed on {}: {}", run.fixture.name, last_line(tier->reason));
    }
  }
  if (failure) {
    side.standing = Standing::failed;
    side.why = *failure;
  } else if (side.result != nullptr && side.result->verdict != Verdict::pass) {
    side.why = fmt::format("{}: {}", name_of(side.result->verdict), last_line(side.result->reason));
  } else if (side.result != nullptr && !values_were_checked(*side.result)) {
    const std::vector<Check> essential = report_of(timed.stage).essential_checks();
    side.why = essential.size() < 2 ? "its values were not checked"
                                    : fmt::format("neither its {} were checked", join(essential, " nor its "));
  } else if (side.result != nullptr) {
    side.standing = Standing::verified;
  }
  return side;
}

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
    if (choice.candidates.empty() ? tier.named : std::ranges::count(choice.candidates, tier.name) > 0) {
      chosen.push_back(std::move(contest));
    } else if (choice.candidates.empty() && (!contest.stages.empty() || has_failed(tier))) {
      others.push_back(std::move(contest));
    }
  }
  std::ranges::move(chosen.empty() ? others : chosen, std::back_inserter(contests));
}

}  // namespace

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
    bout.unverified = bout.candidate != nullptr && !contest.candidate.is_verified_at(bout.batch_size);
    if (bout.baseline == nullptr || bout.candidate == nullptr) continue;
    met = true;
    if (contest.candidate.standing != Standing::failed) bout.speedup = speedup_over(*bout.baseline, *bout.candidate);
  }
  return met ? bouts : std::vector<Bout>{};
}

std::vector<Bout> bouts_of(const Contest& contest, Method method) {
  std::vector<Bout> bouts;
  for (const std::string& stage : contest.stages)
    std::ranges::copy(bouts_of(contest, stage, method), std::back_inserter(bouts));
  return bouts;
}

}  // namespace routerlab
