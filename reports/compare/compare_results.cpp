#include "reports/compare/compare_results.h"

#include <algorithm>
#include <tuple>

#include "core/support/names.h"
#include "reports/compare/compare_figures.h"
#include "reports/pages/fixture_report.h"
#include "reports/pages/kernel_table.h"
#include "reports/pages/profile/timing_text.h"
#include "reports/pages/sections.h"

namespace routerlab {
namespace {

// What is known of one case that ran, from either command.
struct Evidence {
  int64_t rows = 0;
  std::string outputs_hash;
  std::optional<std::vector<KernelLaunch>> kernels;
  int64_t chunk_tokens = 0;  // that the hash was taken over at a time, if there were several
};

struct CaseKey {
  ptrdiff_t step = 0;  // its place among the stage's, which orders the changes
  std::string stage;   // given only by a profile, which times one tier at several
  int64_t batch_size = 0;

  bool operator<(const CaseKey& other) const {
    return std::tie(step, stage, batch_size) < std::tie(other.step, other.stage, other.batch_size);
  }
};

struct TierEvidence : TierOutcome {
  std::map<CaseKey, Evidence> cases;

  // A recording counts as run, though it has no cases.
  bool ran() const { return !cases.empty() || (device == Device::recording && cases_run > 0); }
};

TierEvidence evidence_of(const VerifyRun& run, const std::string& name) {
  const TierResult& tier = *std::ranges::find(run.tiers, name, &TierResult::name);
  const TierOutcome& outcome = tier;
  TierEvidence evidence{outcome};
  for (const CaseResult& result : tier.cases) {
    if (!gave_outputs(result)) continue;
    evidence.cases[{0, "", result.batch_size}] = {result.rows, result.outputs_hash, result.kernels,
                                                  result.rows > run.chunk_tokens ? run.chunk_tokens : 0};
  }
  return evidence;
}

TierEvidence evidence_of(const ProfileRun& run, const std::string& name) {
  const TierOutcome& outcome = *std::ranges::find(run.tiers, name, &ProfiledTier::name);
  TierEvidence evidence{outcome};
  const std::vector<std::string>& steps = stage_of(run.stage).steps;
  for (const Timing& timing : run.timings) {
    if (timing.tier != name) continue;
    const ptrdiff_t step = std::ranges::find(steps, step_in(timing.stage)) - steps.begin();
    Evidence& timed = evidence.cases[{step, timing.stage, timing.batch_size}];
    if (timing.method == Method::span) timed.kernels = timing.kernels;
  }
  return evidence;
}

std::string stage_prefix(const CaseKey& key) { return key.stage.empty() ? "" : fmt::format("stage {}: ", key.stage); }

std::string dimensions_text(const std::array<int, 3>& size) {
  return fmt::format("{}x{}x{}", size[0], size[1], size[2]);
}

std::string names_text(const std::vector<KernelLaunch>& kernels) {
  std::vector<std::string> names;
  names.reserve(kernels.size());
  for (const KernelLaunch& kernel : kernels) names.push_back(short_kernel_name(kernel.name, 120));
  return names.empty() ? "none" : join(names, " + ");
}

// Empty if there is none.
std::string kernel_change(const std::vector<KernelLaunch>& before, const std::vector<KernelLaunch>& after) {
  const auto [was, is] = std::ranges::mismatch(before, after, {}, &KernelLaunch::name, &KernelLaunch::name);
  if (was != before.end() || is != after.end()) {
    // Shortening can hide where two names differ.
    if (names_text(before) == names_text(after) && was != before.end() && is != after.end()) {
      return fmt::format("kernel {} became {}", was->name, is->name);
    }
    return fmt::format("kernels {} became {}", names_text(before), names_text(after));
  }
  std::vector<std::string> parts;
  for (size_t i = 0; i < before.size(); ++i) {
    for (const auto& [what, size] :
         {std::pair{"grid", &KernelLaunch::grid}, std::pair{"block", &KernelLaunch::block}}) {
      if (before[i].*size == after[i].*size) continue;
      parts.push_back(fmt::format("{} of {} was {}, is {}", what, names_text({before[i]}),
                                  dimensions_text(before[i].*size), dimensions_text(after[i].*size)));
    }
  }
  return join(parts, "; ");
}

void compare_kernels(TierComparison& tier, const CaseKey& key, const Evidence& before, const Evidence& after) {
  if (!before.kernels || !after.kernels) {
    const char* when = before.kernels ? " after" : after.kernels ? " before" : "";
    tier.add_note(fmt::format("kernels were not recorded{}, so they were not compared", when));
    return;
  }
  tier.kernels_compared.insert(key.batch_size);
  const std::string change = kernel_change(*before.kernels, *after.kernels);
  if (!change.empty()) {
    tier.add_change(ChangeKind::kernels, key.batch_size, stage_prefix(key) + change);
  } else if (before.kernels != after.kernels) {
    tier.add_note("a kernel uses other amounts of registers or shared memory, which does not count as a change");
  }
}

void compare_hashes(TierComparison& tier, int64_t batch_size, const Evidence& before, const Evidence& after) {
  if (batch_size == 0 || before.outputs_hash.empty() || after.outputs_hash.empty()) return;
  if (before.rows != after.rows) {
    tier.add_note(fmt::format("bits at M = {} were not compared: it ran on {} before and {} after", batch_size,
                              counted(before.rows, "token"), with_commas(after.rows)));
    return;
  }
  if (before.chunk_tokens != after.chunk_tokens) {
    tier.add_note(
        fmt::format("bits at M = {} were not compared: the runs were cut into other chunks. Give both the same "
                    "--batch-sizes, and --save-outputs to both or neither",
                    batch_size));
    return;
  }
  tier.outputs_compared.insert(batch_size);
  if (before.outputs_hash != after.outputs_hash) tier.add_change(ChangeKind::outputs, batch_size, "other bits");
}

std::string outcome_text(const TierOutcome& tier) {
  const std::string reason = last_line(tier.reason);
  return name_of(tier.verdict) + (reason.empty() ? "" : fmt::format(" ({})", reason));
}

void compare_tier(TierComparison& tier, const TierEvidence& before, const TierEvidence& after) {
  if (!before.ran()) {
    tier.add_note(after.ran() ? "did not run before" : "ran on neither side");
    if (before.verdict != Verdict::crashed && after.verdict == Verdict::crashed) {
      tier.add_change(ChangeKind::verdict, no_batch_size, "now " + outcome_text(after));
      tier.verdict_worsened = true;
    }
    return;
  }
  if (!after.ran()) {
    tier.add_change(ChangeKind::stopped, no_batch_size, "ran before, but is now " + outcome_text(after));
    return;
  }
  if (before.verdict != after.verdict) {
    tier.verdict_worsened = after.verdict != Verdict::pass;
    tier.add_change(ChangeKind::verdict, no_batch_size,
                    fmt::format("the verdict was {}, is {}", name_of(before.verdict), outcome_text(after)));
  } else if (after.verdict != Verdict::pass) {
    tier.add_note(fmt::format("the verdict is {} on both sides", name_of(after.verdict)));
  }
  if (before.device == Device::recording) tier.add_note("a recording's bits are compared only through --outputs");
  for (const auto& [key, was] : before.cases) {
    const auto is = after.cases.find(key);
    if (is == after.cases.end()) {
      tier.add_change(ChangeKind::missing, key.batch_size, stage_prefix(key) + "ran before and not after");
      continue;
    }
    compare_hashes(tier, key.batch_size, was, is->second);
    compare_kernels(tier, key, was, is->second);
  }
  if (std::ranges::any_of(after.cases, [&](const auto& entry) { return !before.cases.contains(entry.first); })) {
    tier.add_note("cases that ran only after were not compared");
  }
}

template <class Run>
std::vector<std::string> tier_names(const Run& run) {
  std::vector<std::string> names;
  for (const TierOutcome& tier : run.tiers) {
    if (tier.name.empty()) throw bad_input("a tier in the results has no name: give files that --json wrote");
    names.push_back(tier.name);
  }
  return names;
}

template <class Run>
RunComparison compare_runs(const Run& before, const Run& after, const RegressionLimits& limits) {
  if constexpr (std::is_same_v<Run, VerifyRun>) {
    if (before.tokens != after.tokens) {
      throw bad_input(
          "the runs checked {} before and {} after: give both the same --tokens, and --quick to both or neither",
          counted(before.tokens, "token"), with_commas(after.tokens));
    }
  }
  RunComparison run{after.fixture, pair_tiers(tier_names(before), tier_names(after))};
  run.stage = after.stage;
  if constexpr (std::is_same_v<Run, VerifyRun>) {
    run.tokens = after.tokens;
  } else if (after.weight_copies > 0) {
    run.conditions = conditions_text(after);
  }
  for (TierComparison& tier : run.tiers) {
    if (tier.before.empty()) continue;
    const TierEvidence was = evidence_of(before, tier.before);
    if (!tier.after.empty()) {
      compare_tier(tier, was, evidence_of(after, tier.after));
      compare_figures(tier, before, after, limits);
    } else if (!was.ran()) {
      tier.add_note("ran on neither side");
    } else {
      tier.add_change(ChangeKind::missing, no_batch_size, "ran before and not after");
    }
  }
  return run;
}

std::vector<std::string> environment_warnings(const Environment& before, const Environment& after) {
  std::vector<std::string> warnings;
  const auto compare = [&](const std::string& what, const std::string& was, const std::string& is) {
    if (was == is) return;
    warnings.push_back(
        fmt::format("{} differs: {} before, {} after", what, was.empty() ? "none" : was, is.empty() ? "none" : is));
  };
  compare("The GPU", before.gpu, after.gpu);
  compare("The CPU", before.cpu, after.cpu);
  std::map<std::string, std::pair<std::string, std::string>> versions;
  for (const auto& [name, version] : before.versions) versions[name].first = version;
  for (const auto& [name, version] : after.versions) versions[name].second = version;
  for (const auto& [name, both] : versions) compare("The version of " + name, both.first, both.second);
  return warnings;
}

std::string conditions_of(const VerifyRun& /*run*/) { return {}; }
std::string conditions_of(const ProfileRun& run) { return conditions_text(run); }

void add_run_warnings(Comparison& /*comparison*/, const VerifyRun& /*before*/, const VerifyRun& /*after*/) {}

void add_run_warnings(Comparison& comparison, const ProfileRun& before, const ProfileRun& after) {
  if (conditions_of(before) != conditions_of(after)) {
    add_once(comparison.warnings,
             fmt::format("The timing differs: {} before; {} after", conditions_of(before), conditions_of(after)));
  }
  for (const std::string& warning : before.warnings) add_once(comparison.warnings, "Before: " + warning);
  for (const std::string& warning : after.warnings) add_once(comparison.warnings, "After: " + warning);
}

template <class Run>
void add_setup_warnings(Comparison& comparison, const Run& before, const Run& after) {
  const auto facts = [](const Run& run) { return report_of(run.stage).facts(run.fixture, run.details); };
  for (const std::string& fact : lacking_from(facts(after), facts(before)))
    add_once(comparison.warnings, "Only before: " + fact);
  for (const std::string& fact : lacking_from(facts(before), facts(after)))
    add_once(comparison.warnings, "Only after: " + fact);
}

template <class Kind>
Comparison compare_kind(const Kind& before, const Kind& after, const RegressionLimits& limits) {
  if (before.runs.empty() || after.runs.empty()) throw bad_input("one of the result files holds no runs");
  if (const auto& was = stage_of(before.runs.front().stage), &is = stage_of(after.runs.front().stage); &was != &is)
    throw bad_input("one file is of the {} and the other of the {}: give two of one stage", was.noun, is.noun);
  Comparison comparison{.before = {{}, before.command, before.environment},
                        .after = {{}, after.command, after.environment},
                        .warnings = environment_warnings(before.environment, after.environment),
                        .limits = limits};
  auto unpaired = after.runs;
  for (const auto& run : before.runs) {
    const auto alike = [&](const auto& one, const auto& other) {
      return one.fixture.hash == other.fixture.hash && conditions_of(one) == conditions_of(other);
    };
    // Under other conditions only if that run has no better partner.
    const auto will_do = [&](const auto& other) {
      return other.fixture.hash == run.fixture.hash &&
             std::ranges::none_of(before.runs, [&](const auto& one) { return alike(one, other); });
    };
    auto partner = std::ranges::find_if(unpaired, [&](const auto& other) { return alike(run, other); });
    if (partner == unpaired.end()) partner = std::ranges::find_if(unpaired, will_do);
    if (partner == unpaired.end()) {
      comparison.missing_runs.push_back(run.fixture);
      continue;
    }
    comparison.runs.push_back(compare_runs(run, *partner, limits));
    add_setup_warnings(comparison, run, *partner);
    add_run_warnings(comparison, run, *partner);
    unpaired.erase(partner);
  }
  if (comparison.runs.empty()) throw different_fixtures(before.runs.front().fixture, after.runs.front().fixture);
  for (const auto& run : unpaired) {
    comparison.warnings.push_back(fixture_label(run.fixture, run.stage) + " ran only after, and was not compared");
  }
  return comparison;
}

}  // namespace

Comparison compare_results(const Results& before, const Results& after, const RegressionLimits& limits) {
  if (before.index() != after.index()) {
    throw bad_input("one file is from router-verify and the other from router-profile: give two of a kind");
  }
  if (const auto* verified = std::get_if<VerifyResults>(&before)) {
    if (verified->partial() || std::get<VerifyResults>(after).partial())
      throw bad_input("one file holds only part of a run: merge all its shards first, with router-report merge");
    return compare_kind(*verified, std::get<VerifyResults>(after), limits);
  }
  return compare_kind(std::get<ProfileResults>(before), std::get<ProfileResults>(after), limits);
}

}  // namespace routerlab
