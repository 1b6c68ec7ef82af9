#include "reports/profile_json.h"

namespace routerlab {

ROUTERLAB_JSON(Timing, tier, stage, method, batch_size, median_us, lower_quartile_us, upper_quartile_us, samples,
               baseline, speedup, kernels)
ROUTERLAB_JSON(ProfiledTier, name, stage, device, named, verdict, reason, cases_run, cases_declined, notes)
ROUTERLAB_JSON(ProfileRun, fixture, pdl, logits_dtype, weight_copies, rotation_bytes, cold_weights, tiers, timings)

void to_json(Json& out, const ProfileResults& results) {
  out = {{"command", results.command}, {"environment", results.environment}, {"runs", results.runs}};
}

void from_json(const Json& in, ProfileResults& results) {
  results = {in.value("command", ""), in.value("environment", Environment{}), in.at("runs")};
}

}  // namespace routerlab
