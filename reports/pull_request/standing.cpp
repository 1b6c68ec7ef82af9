#include "reports/pull_request/standing.h"

#include <algorithm>

#include "core/support/names.h"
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
bool passed_at(const TierResult& tier, int64_t size) {
  const auto is_pass = [&](const CaseResult& one) { return one.batch_size == size && one.verdict == Verdict::pass; };
  const auto has_size = [&](const BitClass& one) { return std::ranges::count(one.batch_sizes, size) > 0; };
  return std::ranges::any_of(tier.cases, is_pass) ||
         (tier.invariance && std::ranges::any_of(tier.invariance->classes, has_size));
}

// What differed between the run that verified a tier and the one that timed it, or nothing.
std::string other_build(const TierOutcome& verified, const Environment& then, const ProfileRun& timed,
                        const Environment& now) {
  const auto tier = std::ranges::find(timed.tiers, verified.name, &ProfiledTier::name);
  const std::vector<std::string> files = changed_files(verified.files, tier->files);
  if (!files.empty() || !verified.files.empty()) return join(files, ", ");
  return join(changed_files(then.versions, now.versions), ", ");  // a peer is known by its package's version
}

bool was_timed(const Evidence& evidence, const RouterSpec& spec) {
  return std::ranges::any_of(evidence.profiled, [&](const ProfileResults& results) {
    return std::ranges::any_of(results.runs, [&](const ProfileRun& run) { return run.fixture.spec == spec; });
  });
}

void fail(Side& side, std::string where) {
  if (std::exchange(side.standing, Standing::failed) != Standing::failed) side.why = std::move(where);
}

void add_failures(Side& side, const Evidence& evidence, const StageInfo& stage) {
  for (const VerifyResults& results : evidence.verified) {
    for (const VerifyRun& run : results.runs) {
      const auto tier = std::ranges::find(run.tiers, side.name, &TierResult::name);
      if (tier == run.tiers.end() || !has_failed(*tier) || &stage_of(run.stage) != &stage) continue;
      const std::string& gpu = results.environment.gpu;
      fail(side, fmt::format("on {}{}: {}", run.fixture.name, gpu.empty() ? "" : ", " + gpu, last_line(tier->reason)));
      side.failure = {&run, &*tier};
      return;
    }
  }
  for (const ProfileResults& results : evidence.profiled) {
    for (const ProfileRun& run : results.runs) {
      const auto tier = std::ranges::find(run.tiers, side.name, &ProfiledTier::name);
      if (tier != run.tiers.end() && has_failed(*tier))
        fail(side, fmt::format("while it was timed on {}: {}", run.fixture.name, last_line(tier->reason)));
    }
  }
}

void settle(Side& side) {
  const TierResult* tier = side.checked.tier;
  if (tier == nullptr) return;
  if (tier->verdict != Verdict::pass) {
    side.why = fmt::format("{}: {}", name_of(tier->verdict), last_line(tier->reason));
  } else if (!values_were_checked(*tier)) {
    const std::vector<Check> essential = report_of(tier->stage).essential_checks();
    side.why = essential.size() < 2 ? "its values were not checked"
                                    : fmt::format("neither its {} were checked", join(essential, " nor its "));
  } else {
    side.standing = Standing::verified;
  }
}

}  // namespace

bool Side::verifies(const ProfileRun& timed, const Timing& timing) const {
  const StageInfo& stage = stage_of(timed.stage);
  return standing == Standing::verified && std::ranges::any_of(passes, [&](const Checked& pass) {
           return passed_at(*pass.tier, timing.batch_size) &&
                  stage.is_second(pass.tier->stage) == stage.is_second(step_in(timing.stage)) &&
                  report_of(timed.stage).verifies(*pass.run, *pass.tier, timed, timing);
         });
}

Side side_of(const std::string& name, const Evidence& evidence, const Environment& environment,
             const ProfileRun& timed) {
  Side side{.name = name,
            .why = evidence.verified.empty() ? "no results of router-verify were given"
                                             : "router-verify did not run it on this hardware and shape"};
  int best_fit = 0;
  for (const VerifyResults& results : evidence.verified) {
    for (const VerifyRun& run : results.runs) {
      const auto tier = std::ranges::find(run.tiers, name, &TierResult::name);
      if (tier == run.tiers.end() || &stage_of(run.stage) != &stage_of(timed.stage)) continue;
      if (results.environment.gpu != environment.gpu && tier->device != Device::cpu) continue;
      const std::string changed = other_build(*tier, results.environment, timed, environment);
      if (run.fixture.spec != timed.fixture.spec) {
        if (changed.empty() && !was_timed(evidence, run.fixture.spec)) side.other_shapes.push_back({&run, &*tier});
        continue;
      }
      if (!changed.empty()) {
        side.why = fmt::format("another build was verified: {} changed since", changed);
        continue;
      }
      if (tier->verdict == Verdict::pass && values_were_checked(*tier)) side.passes.push_back({&run, &*tier});
      const int fit = 1 + (run.fixture.hash == timed.fixture.hash ? 1 : 0) + (values_were_checked(*tier) ? 2 : 0) +
                      (has_failed(*tier) ? 4 : 0);
      if (fit <= best_fit) continue;
      best_fit = fit;
      side.checked = {&run, &*tier};
    }
  }
  settle(side);
  add_failures(side, evidence, stage_of(timed.stage));
  return side;
}

std::vector<const TierResult*> traces_in(const Evidence& evidence) {
  std::vector<const TierResult*> traces;
  for (const VerifyResults& results : evidence.verified) {
    for (const VerifyRun& run : results.runs) {
      if (run.tokens == 0 && run.tiers.size() == 1 && run.tiers.front().device == Device::recording)
        traces.push_back(&run.tiers.front());
    }
  }
  return traces;
}

}  // namespace routerlab
