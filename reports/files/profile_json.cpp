#include "reports/files/profile_json.h"

#include "core/results/timing_json.h"
#include "reports/pages/profile/crossovers.h"

namespace routerlab {

ROUTERLAB_JSON(Interval, low, high)
ROUTERLAB_JSON(Floor, method, median_us)
ROUTERLAB_JSON(ClockRates, lowest_mhz, median_mhz, rated_mhz)
ROUTERLAB_JSON(Crossover, from, to, last_size, next_size, estimate)
ROUTERLAB_JSON(Dispatch, stage, method, tiers, crossovers)
ROUTERLAB_JSON(Timing, tier, stage, method, batch_size, median_us, lower_quartile_us, upper_quartile_us, samples,
               baseline, speedup, kernels, kernel_times, rounds_us, speedup_interval, verdict, bytes, flops, limit,
               limit_us)
ROUTERLAB_JSON(ProfiledTier, name, stage, device, named, verdict, reason, cases_run, cases_declined, files, notes)
ROUTERLAB_JSON(ProfileRun, fixture, pdl, logits_dtype, weight_copies, rotation_bytes, cold_weights, tiers, timings,
               floors, ceilings, clock, warnings)

ROUTERLAB_JSON(Change, kind, batch_sizes, message)
ROUTERLAB_JSON(RegressionLimits, slowdown_percent, host_slowdown_percent, error_factor, regressions_only)
ROUTERLAB_JSON(SpeedChange, stage, method, batch_size, before_us, after_us, verdict)
ROUTERLAB_JSON(ErrorChange, measure, before, after, regressed)
ROUTERLAB_JSON(TierComparison, before, after, outputs_compared, kernels_compared, changes, notes, speeds, errors,
               verdict_worsened)
ROUTERLAB_JSON(RunComparison, fixture, tiers, tokens, conditions)
ROUTERLAB_JSON(ComparedSide, files, command, environment)

void to_json(Json& out, const Comparison& comparison) {
  out = {{"command", comparison.command},
         {"before", comparison.before},
         {"after", comparison.after},
         {"runs", comparison.runs},
         {"missing_runs", comparison.missing_runs},
         {"warnings", comparison.warnings},
         {"limits", comparison.limits},
         {"changed", changed(comparison)},
         {"regressed", regressed(comparison)}};
}

void to_json(Json& out, const ProfileResults& results) {
  out = {{"command", results.command}, {"environment", results.environment}, {"runs", results.runs}};
  for (size_t i = 0; i < results.runs.size(); ++i) out["runs"][i]["dispatches"] = best_dispatches(results.runs[i]);
}

void from_json(const Json& in, ProfileResults& results) {
  results = {in.value("command", ""), in.value("environment", Environment{}), in.at("runs")};
}

}  // namespace routerlab
