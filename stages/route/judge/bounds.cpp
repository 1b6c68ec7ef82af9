#include "stages/route/judge/bounds.h"

#include <algorithm>
#include <cfloat>

#include "stages/route/judge/reference_logits.h"
#include "stages/route/judge/reference_routing.h"

namespace routerlab {
namespace {

constexpr double u = fp32_roundoff;

Interval widened(Interval interval, double relative, double absolute) {
  return {interval.low - relative * std::fabs(interval.low) - absolute,
          interval.high + relative * std::fabs(interval.high) + absolute};
}

// Rounding keeps order, so the ends round to the ends. The unrounded values stay in: a tier may do better than it says.
Interval with_rounding(Interval interval, DType type) {
  return {std::min<double>(interval.low, round_to(type, static_cast<float>(interval.low))),
          std::max<double>(interval.high, round_to(type, static_cast<float>(interval.high)))};
}

// What underflow can cost: kernels flush fp32 and bf16 subnormals to zero, and keep those of fp16.
double underflow(DType type) { return type == DType::fp16 ? 0x1p-24 : 4 * static_cast<double>(FLT_MIN); }

}  // namespace

Interval logit_interval(double exact, double tolerance, double bias, DType precision, bool rounds_before_bias) {
  Interval interval{exact - tolerance, exact + tolerance};
  if (rounds_before_bias) {
    interval = with_rounding({interval.low - bias, interval.high - bias}, precision);
    interval = {interval.low + bias, interval.high + bias};
  }
  return with_rounding(interval, precision);
}

TokenBounds::TokenBounds(const Router& router, const Precision& precision, const Declaration& declared,
                         std::vector<Interval> logits)
    : router_(router), precision_(precision), declared_(declared), logits_(std::move(logits)) {
  if (router.rule.scoring != Scoring::softmax) return;
  largest_logit_ = -std::numeric_limits<double>::infinity();
  for (const Interval& z : logits_) largest_logit_ = std::max(largest_logit_, z.high);
  for (const Interval& z : logits_) {
    const double high = std::exp(z.high - largest_logit_);
    denominator_.high += high;
    denominator_.low += z.low == z.high ? high : std::exp(z.low - largest_logit_);
  }
  denominator_ = widened(denominator_, u * (8 + 8 * std::fabs(largest_logit_) + 2 * std::sqrt(logits_.size())), 0);
}

Interval TokenBounds::score(int64_t expert, bool denominator_matters) const {
  const Interval& z = logits_[expert];
  const Scoring scoring = router_.rule.scoring;
  double argument = std::max(std::fabs(z.low), std::fabs(z.high));
  double absolute = underflow(precision_.scores);
  int roundings = 2;
  Interval s;
  if (scoring == Scoring::softmax) {
    const Interval sum = denominator_matters ? denominator_ : Interval{denominator_.high, denominator_.high};
    s = {std::exp(z.low - largest_logit_) / sum.high, std::exp(z.high - largest_logit_) / std::max(sum.low, DBL_MIN)};
    argument = std::max(argument, largest_logit_ - z.low);
    roundings = 3;
  } else {
    s = {pointwise_score(scoring, z.low), pointwise_score(scoring, z.high)};
    if (scoring == Scoring::sigmoid && declared_.tanh_sigmoid) absolute += 4 * u;
    // It is the softplus that underflows, before the root.
    if (scoring == Scoring::sqrtsoftplus && s.low * s.low < absolute / unit_roundoff(precision_.scores)) {
      absolute = std::sqrt(absolute);
    }
  }
  // An exponential turns an error of u in its argument's product with log2(e) into u |z| of its own.
  double relative = 8 * u * (1 + argument);
  if (precision_.scores != DType::fp32) relative += roundings * unit_roundoff(precision_.scores);
  s = widened(s, relative, absolute);
  return {std::max(s.low, 0.0), s.high};
}

TokenBounds::Ranking TokenBounds::ranking() const {
  const RoutingRule& rule = router_.rule;
  const int64_t experts = std::ssize(logits_);
  Ranking ranking{.group_size = rule.drops_groups() ? experts / rule.groups : experts};
  for (int64_t expert = 0; expert < experts; ++expert) {
    Interval value = score(expert, static_cast<bool>(router_.selection_bias));
    if (router_.selection_bias) {
      const double bias = router_.selection_bias.row<float>(0)[expert];
      value = with_rounding({value.low + bias, value.high + bias}, DType::fp32);
    }
    ranking.low.push_back(value.low);
    ranking.high.push_back(value.high);
  }
  for (int64_t first = 0; first < experts; first += ranking.group_size) {
    const Interval group{group_score(rule.group_score, std::span(ranking.low).subspan(first, ranking.group_size)),
                         group_score(rule.group_score, std::span(ranking.high).subspan(first, ranking.group_size))};
    ranking.groups.push_back(with_rounding(group, router_.selection_bias ? DType::fp32 : precision_.scores));
  }
  return ranking;
}

bool TokenBounds::admits(std::span<const int32_t> ids) const {
  Ranking values = ranking();
  const size_t kept = router_.rule.drops_groups() ? router_.rule.top_groups : 1;
  std::vector<bool> needed(values.groups.size());
  double weakest = std::numeric_limits<double>::infinity();
  for (const int32_t id : ids) {
    needed[id / values.group_size] = true;
    weakest = std::min(weakest, values.high[id]);
    values.low[id] = -std::numeric_limits<double>::infinity();
  }
  // A group can be among the kept only if none of its other members must beat a chosen expert.
  std::vector<bool> harmless(values.groups.size(), true);
  for (size_t expert = 0; expert < values.low.size(); ++expert) {
    if (values.low[expert] > weakest) harmless[expert / values.group_size] = false;
  }
  // Try each place where the cut between kept and dropped groups could fall.
  return std::any_of(values.groups.begin(), values.groups.end(), [&](const Interval& at) {
    size_t forced = 0;
    size_t possible = 0;
    for (size_t group = 0; group < values.groups.size(); ++group) {
      const bool can_be_kept = harmless[group] && values.groups[group].high >= at.high;
      const bool must_be_kept = needed[group] || values.groups[group].low > at.high;
      if (must_be_kept && !can_be_kept) return false;
      forced += must_be_kept ? 1 : 0;
      possible += can_be_kept ? 1 : 0;
    }
    return forced <= kept && possible >= kept;
  });
}

bool TokenBounds::forces(std::span<const int32_t> ids, std::span<const int32_t> kept_groups) const {
  const Ranking values = ranking();
  const auto among = [](std::span<const int32_t> list, int64_t item) {
    return std::count(list.begin(), list.end(), item) > 0;
  };
  for (int64_t other = 0; other < std::ssize(values.high); ++other) {
    const int64_t group = other / values.group_size;
    if (kept_groups.empty() || among(kept_groups, group)) {
      const auto can_beat = [&](int32_t id) { return values.high[other] >= values.low[id]; };
      if (!among(ids, other) && std::any_of(ids.begin(), ids.end(), can_beat)) return false;
    } else {
      const auto can_beat = [&](int32_t kept) { return values.groups[group].high >= values.groups[kept].low; };
      if (std::any_of(kept_groups.begin(), kept_groups.end(), can_beat)) return false;
    }
  }
  return true;
}

std::vector<Interval> TokenBounds::weights(std::span<const int32_t> ids) const {
  const RoutingRule& rule = router_.rule;
  // Some engines guard a zero sum in place of adding a tiny epsilon.
  const double least_epsilon = rule.epsilon < 1e-12 ? 0 : rule.epsilon;
  const double declared_epsilon = 1.01 * declared_.epsilon.value_or(0);  // it is declared to three digits
  const Interval epsilon{declared_.epsilon ? 0 : least_epsilon, std::max(rule.epsilon, declared_epsilon)};
  std::vector<Interval> scores;
  for (const int32_t id : ids) scores.push_back(score(id, !rule.renormalize || epsilon.high >= 1e-12));

  std::vector<Interval> weights;
  for (size_t slot = 0; slot < ids.size(); ++slot) {
    Interval weight = scores[slot];
    if (rule.renormalize) {
      Interval others = epsilon;
      for (size_t other = 0; other < ids.size(); ++other) {
        if (other != slot) others = {others.low + scores[other].low, others.high + scores[other].high};
      }
      weight = {weight.low > 0 ? weight.low / (weight.low + others.high) : 0, weight.high / (weight.high + others.low)};
    }
    const double scale = declared_.defers_scale ? 1 : rule.scale;
    const double factor = scale * (router_.expert_scale ? router_.expert_scale.row<float>(0)[ids[slot]] : 1.0);
    // The sum and the division, and each multiplication, round to the declared precision.
    const int roundings = (rule.renormalize ? 2 : 1) + (scale != 1 ? 1 : 0) + (router_.expert_scale ? 1 : 0);
    const double relative = roundings * unit_roundoff(precision_.weights) + u * (4 + static_cast<double>(ids.size()));
    weight = {std::min(weight.low * factor, weight.high * factor), std::max(weight.low * factor, weight.high * factor)};
    weights.push_back(widened(weight, relative, underflow(precision_.weights) * (1 + std::fabs(factor))));
  }
  return weights;
}

}  // namespace routerlab
