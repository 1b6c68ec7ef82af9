#include "cli/verify/verify_outcome.h"

#include <algorithm>

#include "cli/common/run_options.h"
#include "core/support/names.h"

namespace routerlab::cli {
namespace {

// An audit that was asked for and could not be made must not look like one that passed.
void require_audit(const VerifyResults& results, const Check& audit) {
  bool made = false;
  std::string cause = "no tier ran";
  for (const VerifyRun& run : results.runs) {
    for (const TierResult& tier : run.tiers) {
      for (const CheckResult& check : tier.checks) {
        if (check.check != audit) continue;
        made |= check.verdict != Verdict::skipped;
        if (check.verdict != Verdict::skipped) continue;
        cause = fmt::format("for {}, {}", tier.name, check.detail);
        if (tier.named && tier.device != Device::recording)
          throw machine_unable("the {} check was not made: {}", audit, cause);
      }
    }
  }
  if (!made) throw machine_unable("the {} check was not made: {}", audit, cause);
}

// A tier may decline some shapes of a sweep, but a layer that it never saw leaves a hole in a model's audit.
void require_every_file(const VerifyResults& results) {
  for (const VerifyRun& run : results.runs) {
    for (const TierResult& tier : run.tiers) {
      if (tier.named && tier.verdict != Verdict::pass)
        throw machine_unable("{} did not run on {}: {}", tier.name, run.fixture.name, tier.reason);
    }
    if (run.tokens > 0 && std::ranges::count(run.tiers, Verdict::pass, &TierResult::verdict) == 0)
      throw machine_unable("no tier could run on {}", run.fixture.name);
  }
}

}  // namespace

ExitCode verify_exit_code(const VerifyResults& results, const std::vector<Check>& required_audits) {
  if (results.shard && results.shard->chunks.empty()) return ExitCode::ok;
  std::vector<TierOutcome> outcomes;
  for (const VerifyRun& run : results.runs) outcomes.insert(outcomes.end(), run.tiers.begin(), run.tiers.end());
  const ExitCode code = final_exit_code(outcomes);
  if (code != ExitCode::ok) return code;
  if (results.by_layer) require_every_file(results);
  // Audits are made on a fixture's first chunk, which may be another shard's.
  if (results.shard) return code;
  for (const Check& audit : required_audits) require_audit(results, audit);
  return code;
}

}  // namespace routerlab::cli
