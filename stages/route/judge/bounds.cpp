#include "stages/route/judge/bounds.h"

#include <algorithm>
#include <cfloat>

#include "core/model/options.h"
#include "stages/route/judge/reference_logits.h"
#include "stages/route/judge/reference_routing.h"

namespace routerlab {
namespace {

constexpr double u = fp32_roundoff;

Enclosure widened(Enclosure interval, double relative, double absolute) {
  return {interval.low - relative * std::fabs(interval.low) - absolute,
          interval.high + relative * std::fabs(interval.high) + absolute};
}

// Rounding keeps order, so the ends round to the ends. The unrounded values stay in: a tier may do better than it says.
Enclosure with_rounding(Enclosure interval, DType type) {
  return {std::min<double>(interval.low, round_to(type, static_cast<float>(interval.low))),
          std::max<double>(interval.high, round_to(type, static_cast<float>(interval.high)))};
}

// What underflow can cost: kernels flush fp32 and bf16 subnormals to zero, and keep those of fp16.
double underflow(DType type) { return type == DType::fp16 ? 0x1p-24 : 4 * static_cast<double>(FLT_MIN); }

double largest_size(Enclosure interval) { return std::max(std::fabs(interval.low), std::fabs(interval.high)); }
double least_size(Enclosure interval) { return std::max({interval.low, -interval.high, 0.0}); }

// From z to y, in the precision of the scores. A tanh that is built from e^x has an absolute error.
Enclosure shaped(const RoutingRule& rule, Enclosure logit, DType precision) {
  const int roundings = (rule.logit_scale != 1 ? 1 : 0) + (rule.soft_cap > 0 ? 3 : 0);
  if (roundings == 0) return logit;
  return widened({shaped_logit(rule, logit.low), shaped_logit(rule, logit.high)},
                 roundings * (unit_roundoff(precision) + 2 * u),
                 8 * u * rule.soft_cap + underflow(precision) * (1 + rule.soft_cap));
}

}  // namespace

Enclosure logit_interval(double exact, double tolerance, double bias, DType precision, bool rounds_before_bias) {
  Enclosure interval{exact - tolerance, exact + tolerance};
  if (rounds_before_bias) {
    interval = with_rounding({interval.low - bias, interval.high - bias}, precision);
    interval = {interval.low + bias, interval.high + bias};
  }
  return with_rounding(interval, precision);
}

TokenBounds::TokenBounds(const Router& router, const Precision& precision, const Declaration& declared,
                         std::vector<Enclosure> logits, int32_t token_id)
    : router_(router),
      precision_(precision),
      declared_(declared),
      selection_bias_(selection_bias_of(router, token_id)),
      logits_(std::move(logits)) {
  for (Enclosure& logit : logits_) logit = shaped(router.rule, logit, precision.scores);
  if (router.rule.scoring != Scoring::softmax) return;
  largest_logit_ = -std::numeric_limits<double>::infinity();
  for (const Enclosure& z : logits_) largest_logit_ = std::max(largest_logit_, z.high);
  for (const Enclosure& z : logits_) {
    const double high = std::exp(z.high - largest_logit_);
    denominator_.high += high;
    denominator_.low += z.low == z.high ? high : std::exp(z.low - largest_logit_);
  }
  denominator_ = widened(denominator_, u * (8 + 8 * std::fabs(largest_logit_) + 2 * std::sqrt(logits_.size())), 0);
}

Enclosure TokenBounds::score(int64_t expert, bool denominator_matters) const {
  const Enclosure& z = logits_[expert];
  const Scoring scoring = router_.rule.scoring;
  double argument = largest_size(z);
  double absolute = underflow(precision_.scores);
  int roundings = 2;
  Enclosure s;
  if (scoring == Scoring::softmax) {
    const Enclosure sum = denominator_matters ? denominator_ : Enclosure{denominator_.high, denominator_.high};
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

// An expert shares its weight with those that are close to it and not chosen before it. Either may be in doubt.
Enclosure TokenBounds::mixer_score(int32_t expert, std::span<const int32_t> ids) const {
  const Enclosure& own = logits_[expert];
  const double threshold = router_.rule.mixer_threshold;
  const double roundoff = unit_roundoff(precision_.scores);
  Enclosure sum{1, 1};
  for (int32_t other = 0; other < std::ssize(logits_); ++other) {
    const Enclosure& y = logits_[other];
    const bool is_chosen = std::ranges::count(ids, other) > 0;
    if (other == expert || (is_chosen && y.low > own.high)) continue;
    const Enclosure gap{std::max(own.low - y.high, 0.0), std::max(own.high - y.low, 0.0)};
    const Enclosure reach =
        widened({threshold * std::max(least_size(y), own.low), threshold * std::max(largest_size(y), own.high)},
                4 * roundoff, 0);
    if (gap.low <= reach.high) sum.high += std::exp(-gap.low);
    if (gap.high <= reach.low && !(is_chosen && y.high >= own.low)) sum.low += std::exp(-gap.high);
  }
  const double relative = u * (16 + 16 * largest_size(own) + 2 * std::sqrt(logits_.size())) + 3 * roundoff;
  return widened({1 / sum.high, 1 / sum.low}, relative, 0);
}

TokenBounds::Ranking TokenBounds::ranking() const {
  const RoutingRule& rule = router_.rule;
  const int64_t experts = ranked_experts(rule, std::ssize(logits_));
  const bool has_bias = !selection_bias_.empty();
  Ranking ranking{.group_size = experts};
  if (rule.drops_groups() || rule.group_quota > 0) {
    ranking.group_size = experts / rule.groups;
    ranking.kept = rule.top_groups;
  }
  for (int64_t expert = 0; expert < experts; ++expert) {
    Enclosure value = rule.bias_on_logits || rule.mixer_threshold > 0 ? logits_[expert] : score(expert, has_bias);
    if (has_bias)
      value = with_rounding({value.low + selection_bias_[expert], value.high + selection_bias_[expert]}, DType::fp32);
    ranking.low.push_back(value.low);
    ranking.high.push_back(value.high);
  }
  if (!rule.drops_groups()) {
    ranking.groups.resize(ranking.kept);
    return ranking;
  }
  const DType type = has_bias ? DType::fp32 : precision_.scores;
  const int terms = group_terms(rule);
  for (int64_t first = 0; first < experts; first += ranking.group_size) {
    const auto lows = std::span(ranking.low).subspan(first, ranking.group_size);
    const auto highs = std::span(ranking.high).subspan(first, ranking.group_size);
    Enclosure group{group_score(rule, lows), group_score(rule, highs)};
    if (terms > 2) {
      // Each partial sum rounds too. None is further from 0 than the terms' sizes add up to.
      const double sizes = std::max(2 * terms * std::max(std::ranges::max(highs), 0.0) - group.low, 0.0);
      const double largest = std::ranges::min(lows) >= 0 ? group.high : sizes;
      group = widened(group, 0, (terms - 2) * unit_roundoff(type) * largest);
    }
    ranking.groups.push_back(with_rounding(group, type));
  }
  return ranking;
}

bool TokenBounds::admits(std::span<const int32_t> ids) const {
  const RoutingRule& rule = router_.rule;
  Ranking values = ranking();
  const size_t kept = values.kept;
  const auto is_shared = [&](int32_t id) { return id >= std::ssize(values.low); };
  if (std::ranges::count_if(ids, is_shared) != rule.shared_experts) return false;
  std::vector<int> taken(values.groups.size());
  std::vector<double> weakest_in(values.groups.size(), std::numeric_limits<double>::infinity());
  for (const int32_t id : ids) {
    if (is_shared(id)) continue;
    const int64_t group = id / values.group_size;
    if (++taken[group] > rule.group_quota && rule.group_quota > 0) return false;
    weakest_in[group] = std::min(weakest_in[group], values.high[id]);
    values.low[id] = -std::numeric_limits<double>::infinity();
  }
  // A group can be among the kept only if none of its other members must beat a chosen expert. Once its quota is
  // filled, they compete only within it.
  const double weakest = std::ranges::min(weakest_in);
  std::vector<bool> harmless(values.groups.size(), true);
  for (size_t expert = 0; expert < values.low.size(); ++expert) {
    const size_t group = expert / values.group_size;
    const bool is_full = rule.group_quota > 0 && taken[group] == rule.group_quota;
    if (values.low[expert] > (is_full ? weakest_in[group] : weakest)) harmless[group] = false;
  }
  // Try each place where the cut between kept and dropped groups could fall.
  return std::any_of(values.groups.begin(), values.groups.end(), [&](const Enclosure& at) {
    size_t forced = 0;
    size_t possible = 0;
    for (size_t group = 0; group < values.groups.size(); ++group) {
      const bool can_be_kept = harmless[group] && values.groups[group].high >= at.high;
      const bool must_be_kept = taken[group] > 0 || values.groups[group].low > at.high;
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
      const bool is_full = fills_quota(router_.rule, values.group_size, ids, group);
      const auto can_beat = [&](int32_t id) {
        const bool competes = is_full ? id / values.group_size == group : id < std::ssize(values.low);
        return competes && values.high[other] >= values.low[id];
      };
      if (!among(ids, other) && std::any_of(ids.begin(), ids.end(), can_beat)) return false;
    } else {
      const auto can_beat = [&](int32_t kept) { return values.groups[group].high >= values.groups[kept].low; };
      if (std::any_of(kept_groups.begin(), kept_groups.end(), can_beat)) return false;
    }
  }
  return true;
}

std::vector<Enclosure> TokenBounds::weights(std::span<const int32_t> ids) const {
  const RoutingRule& rule = router_.rule;
  // Some engines guard a zero sum in place of adding a tiny epsilon.
  const double least_epsilon = rule.epsilon < 1e-12 ? 0 : rule.epsilon;
  const double declared_epsilon = 1.01 * declared_.epsilon.value_or(0);  // it is declared to three digits
  const Enclosure epsilon{declared_.epsilon ? 0 : least_epsilon, std::max(rule.epsilon, declared_epsilon)};
  std::vector<Enclosure> scores;
  for (const int32_t id : ids)
    scores.push_back(rule.mixer_threshold > 0 ? mixer_score(id, ids)
                                              : score(id, !rule.renormalize || epsilon.high >= 1e-12));

  std::vector<Enclosure> weights;
  for (size_t slot = 0; slot < ids.size(); ++slot) {
    Enclosure weight = scores[slot];
    if (rule.renormalize) {
      Enclosure others = epsilon;
      for (size_t other = 0; other < ids.size(); ++other) {
        if (other != slot) others = {others.low + scores[other].low, others.high + scores[other].high};
      }
      weight = {weight.low > 0 ? weight.low / (weight.low + others.high) : 0, weight.high / (weight.high + others.low)};
      if (rule.sum_floor > 0) {
        const Enclosure whole = score(ids[slot], true);
        weight = {std::min(weight.low, whole.low / rule.sum_floor), std::min(weight.high, whole.high / rule.sum_floor)};
      }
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
