#include "reports/compare/compare_figures.h"

#include <algorithm>
#include <cmath>

#include "core/support/names.h"
#include "reports/pages/profile/timing_text.h"
#include "reports/pages/sections.h"

namespace routerlab {
namespace {

constexpr double negligible_error = 1e-6;  // a few roundings of a value near 1 in fp32

// Half the width of a 99.5% interval on the median, if the samples were normal. Two runs share no rounds to pair.
double uncertainty_us(const Timing& timing) {
  return 2.6 * (timing.upper_quartile_us - timing.lower_quartile_us) / std::sqrt(std::max(timing.samples, 1));
}

Speed speed_of(const Timing& before, const Timing& after, double threshold) {
  const double change = after.median_us - before.median_us;
  if (std::abs(change) <= std::hypot(uncertainty_us(before), uncertainty_us(after))) return Speed::no_difference;
  if (std::abs(change) <= threshold * std::abs(before.median_us)) return Speed::no_difference;
  return change > 0 ? Speed::slower : Speed::faster;
}

}  // namespace

void compare_figures(TierComparison& tier, const ProfileRun& before, const ProfileRun& after,
                     const RegressionLimits& limits) {
  for (const std::string& stage : stages_of(before)) {
    for (const Method method : methods_by_preference) {
      // Spans come in coarse steps, so they count only where nothing else does.
      if (method == Method::span && std::ranges::count(tier.speeds, stage, &SpeedChange::stage) > 0) continue;
      const bool by_host = method == Method::host_clock || method == Method::eager;
      const double percent = by_host ? limits.host_slowdown_percent : limits.slowdown_percent;
      for (const Timing* was : timings_of(before, stage, method)) {
        const Timing* is = was->tier == tier.before ? after.find(tier.after, stage, method, was->batch_size) : nullptr;
        if (is == nullptr) continue;
        const Speed verdict = speed_of(*was, *is, percent / 100);
        tier.speeds.push_back({stage, method, was->batch_size, was->median_us, is->median_us, verdict});
        if (verdict != Speed::slower) continue;
        if (by_host)
          tier.add_note("times by the host's clock follow the machine's load: to be sure, time both builds in one run");
        tier.add_change(ChangeKind::slower, was->batch_size,
                        fmt::format("stage {}, {}: over {:g}% slower", stage, method_text(method), percent));
      }
    }
  }
}

void compare_figures(TierComparison& tier, const VerifyRun& before, const VerifyRun& after,
                     const RegressionLimits& limits) {
  const TierResult& was = *std::ranges::find(before.tiers, tier.before, &TierResult::name);
  const TierResult& is = *std::ranges::find(after.tiers, tier.after, &TierResult::name);
  for (const Figure& figure : report_of(after.stage).figures(Place::compare)) {
    const std::optional<double> old_value = figure.value(was.details), new_value = figure.value(is.details);
    if (!old_value || !new_value) continue;
    const double allowed =
        figure.is_count() ? *old_value : std::max(limits.error_factor * *old_value, negligible_error);
    const bool regressed = figure.kind != Figure::Kind::count && *new_value > allowed;
    tier.errors.push_back({figure.name(), *old_value, *new_value, regressed});
    if (!regressed) continue;
    tier.add_change(
        ChangeKind::less_accurate, no_batch_size,
        fmt::format("{} grew from {} to {}", figure.name(), short_number(*old_value), short_number(*new_value)));
  }
  if (was.batch_invariant.value_or(false) && !is.batch_invariant.value_or(true)) {
    tier.add_change(ChangeKind::verdict, no_batch_size, "no longer batch-invariant");
    tier.verdict_worsened = true;
  }
}

}  // namespace routerlab
