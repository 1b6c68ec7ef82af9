#include "stages/route/judge/judge.h"

#include <algorithm>
#include <cfloat>
#include <numeric>

#include "core/model/options.h"
#include "core/support/names.h"
#include "stages/route/judge/bounds.h"
#include "stages/route/judge/replicas.h"
#include "stages/route/recordings/flip.h"

namespace routerlab {
namespace {

class RowJudge {
 public:
  RowJudge(const Truth& truth, const Outputs& outputs, const Declaration& declared, int64_t row,
           RouteJudgement& judgement)
      : truth_(truth),
        router_(truth.router),
        outputs_(outputs),
        declared_(declared),
        precision_(Precision::of(outputs, declared)),
        judgement_(judgement),
        row_(row),
        token_(row % truth.logits.tokens()),
        experts_(static_cast<int>(truth.logits.experts)),
        top_k_(truth.router.rule.top_k) {}

  void judge() {
    if (truth_.tokens.padding(token_)) return check_padding();
    if (!truth_.logits.finite(token_)) {
      // No answer is right for such a row, but the next kernel will index with its ids.
      if (outputs_.ids) ids_are_valid(true);
      return;
    }
    find_allowed_logits();
    if (outputs_.logits) check_logits();
    if (!outputs_.ids && !outputs_.weights) return;

    exact_ = truth_.routing(token_);
    if (!outputs_.ids) return check_weights_without_ids();
    ++judgement_.routing.tokens;
    const bool valid = ids_are_valid(false);
    if (!valid || !check_choice()) ++judgement_.routing.faults;
    if (valid && outputs_.weights) check_weights();
  }

 private:
  template <class... Arguments>
  void fault(const char* check, int expert, fmt::format_string<const Arguments&...> format,
             const Arguments&... arguments) {
    judgement_.add_faulty_row(row_);
    if (expert >= 0 && expert < experts_) judgement_.experts.insert(expert);
    judgement_.add_fault(check, token_, expert,
                         [&] { return fmt::format("token {}{}", token_, fmt::format(format, arguments...)); });
  }

  std::span<const int32_t> chosen() const { return outputs_.ids.row<int32_t>(row_).first(top_k_); }
  TokenBounds bounds(const std::vector<Enclosure>& logits) const {
    return {router_, precision_, declared_, logits, truth_.token_id(token_)};
  }
  // The tier's own logits are the tighter guide, where it returned finite ones.
  TokenBounds tightest_bounds() const { return bounds(own_.empty() ? allowed_ : own_intervals_); }

  void check_padding() {
    if (!outputs_.ids) return;
    if (!declared_.takes_padding) {
      ids_are_valid(true);
      return;
    }
    // Nothing reads the weight beside an id of -1, and an expert with a weight of 0 adds nothing.
    for (int slot = 0; slot < top_k_; ++slot) {
      const int32_t id = chosen()[slot];
      const float weight = outputs_.weights ? outputs_.weights.floats(row_)[slot] : 0.0F;
      if (id == no_expert || id == stray_weight_id || (id >= 0 && id < experts_ && weight == 0)) continue;
      judgement_.has_invalid_ids = true;
      judgement_.slots.insert(slot);
      return fault(checks::routing, id,
                   " is padding, but slot {} holds expert {} with the weight {}: give -1, or a valid id with 0", slot,
                   outputs_.written_id(row_, slot), weight);
    }
  }

  void find_allowed_logits() {
    const bool split_bias = declared_.rounds_before_bias && router_.bias;
    const std::vector<float> bias = split_bias ? router_.bias.floats() : std::vector<float>(experts_);
    for (int expert = 0; expert < experts_; ++expert) {
      const int64_t at = token_ * experts_ + expert;
      allowed_.push_back(logit_interval(truth_.logits.values[at], truth_.logits.tolerances[at], bias[expert],
                                        precision_.logits, split_bias));
    }
  }

  void check_logits() {
    const std::vector<float> logits = outputs_.logits.floats(row_);
    bool all_finite = true;
    for (int expert = 0; expert < experts_; ++expert) {
      const double exact = truth_.logits.row(token_)[expert];
      const double error = std::fabs(logits[expert] - exact);
      const double room = logits[expert] > exact ? allowed_[expert].high - exact : exact - allowed_[expert].low;
      const double unit = fp32_roundoff * std::max(truth_.logits.magnitudes[token_ * experts_ + expert], FLT_MIN);
      if (!allowed_[expert].holds(logits[expert])) {
        own_are_wrong_ = true;
        fault(checks::logits, expert,
              ", expert {}: the logit is {:.9g} and FP64 gives {:.9g}. The error is {:.3g} ({:.3g} uT), "
              "where {} logits allow {:.3g}",
              expert, logits[expert], exact, error, error / unit, name_of(precision_.logits), room);
      }
      judgement_.has_unwritten_logits |= std::isnan(logits[expert]);
      all_finite &= std::isfinite(logits[expert]);
      if (!std::isfinite(logits[expert])) continue;
      LogitErrors& errors = judgement_.logits;
      ++errors.count;
      judgement_.logit_squares += error * error;
      errors.max_absolute = std::max(errors.max_absolute, error);
      errors.max_ut = std::max(errors.max_ut, error / unit);
      errors.max_ulp =
          std::max(errors.max_ulp, ulp_distance(precision_.logits, logits[expert], static_cast<float>(exact)));
      errors.max_share_of_tolerance = std::max(errors.max_share_of_tolerance, error / std::max<double>(room, FLT_MIN));
    }
    if (!all_finite) return;
    own_.assign(logits.begin(), logits.end());
    for (const double logit : own_) own_intervals_.push_back(logit_interval(logit, 0, 0, precision_.logits, false));
  }

  bool ids_are_valid(bool may_be_unrouted) {
    const std::span<const int32_t> ids = outputs_.ids.row<int32_t>(row_);
    for (int slot = 0; slot < std::ssize(ids); ++slot) {
      const int32_t id = ids[slot];
      const auto earlier = std::find(ids.begin(), ids.begin() + slot, id) - ids.begin();
      if (id == no_expert && may_be_unrouted) continue;
      const int64_t written = outputs_.written_id(row_, slot);
      if (written == unwritten_id || written == unwritten_wide_id) {
        fault(checks::routing, no_expert, ": slot {} of its ids was never written", slot);
      } else if (id == surplus_expert_id) {
        fault(checks::routing, no_expert, ": its map has more than {}", counted(std::ssize(ids), "expert"));
      } else if (id == stray_weight_id) {
        fault(checks::routing, no_expert, ": it has a weight for an expert that is not in its map");
      } else if (slot >= top_k_) {
        if (id == experts_ + slot - top_k_) continue;
        fault(checks::routing, id, ": shared slot {} holds expert {} and not {}", slot, written,
              (router_.replicas ? physical_experts(router_.replicas) : experts_) + slot - top_k_);
      } else if (id == unknown_replica_id && router_.replicas) {
        fault(checks::routing, no_expert, ": slot {} holds the id {}, which is no expert's replica", slot, written);
      } else if (!outputs_.wide_ids &&
                 (id == INT32_MAX || id == INT32_MIN)) {  // a file's ids are clamped as they are read
        fault(checks::routing, no_expert, ": slot {} holds an id at or beyond the end of int32", slot);
      } else if (id < 0 || id >= experts_) {
        fault(checks::routing, id, ": slot {} holds expert {}, outside 0 to {}", slot, written, experts_ - 1);
      } else if (earlier < slot && truth_.ranks(token_)) {
        fault(checks::routing, id, ": expert {} is a duplicate, in slots {} and {}", id, earlier, slot);
      } else {
        continue;
      }
      judgement_.has_invalid_ids = true;
      judgement_.slots.insert(slot);
      return false;
    }
    return true;
  }

  // What no logits could excuse. This and the next return false for a fault.
  bool check_counts() {
    const RoutingRule& rule = router_.rule;
    const int ranked = ranked_experts(rule, experts_);
    for (int shared = ranked; shared < experts_; ++shared) {
      if (std::ranges::count(chosen(), shared) > 0) continue;
      judgement_.missed_experts.insert(shared);
      fault(checks::routing, no_expert, ": it leaves out expert {}, which is shared and so always chosen", shared);
      return false;
    }
    const int size = ranked / rule.groups;
    for (const int32_t id : chosen()) {
      const auto taken = std::ranges::count_if(chosen(), [&](int32_t other) { return other / size == id / size; });
      if (rule.group_quota == 0 || id >= ranked || taken <= rule.group_quota) continue;
      fault(checks::routing, id, ": it chose {} experts of group {}, and the quota is {}", taken, id / size,
            rule.group_quota);
      return false;
    }
    return true;
  }

  bool check_choice() {
    const bool same = std::is_permutation(exact_.ids.begin(), exact_.ids.end(), chosen().begin());
    if (!same && exact_.is_listed) {
      const auto [wanted, got] = std::mismatch(exact_.ids.begin(), exact_.ids.end(), chosen().begin());
      if (truth_.tokens.given_ids) {
        fault(checks::routing, *got, ": it chose expert {} where it was given {}", *got, *wanted);
      } else {
        fault(checks::routing, *got, ": it chose expert {} where the hash table has {} for token id {}", *got, *wanted,
              truth_.token_id(token_));
      }
      return false;
    }
    if (!same && !check_counts()) return false;
    const Flip flip = same ? Flip{} : describe_flip(router_, exact_, chosen());
    if (!same && !bounds(allowed_).admits(chosen())) {
      for (const int32_t id : exact_.ids) {
        if (std::ranges::count(chosen(), id) == 0) judgement_.missed_experts.insert(id);
      }
      fault(checks::routing, flip.chosen, ": {}. That FP64 margin is more than {} logits and {} scores can explain",
            flip.text, name_of(precision_.logits), name_of(precision_.scores));
      return false;
    }
    if (!own_.empty() && !own_are_wrong_ && truth_.ranks(token_)) {
      const TokenRouting from_own = truth_.routing(token_, own_);
      if (!std::is_permutation(from_own.ids.begin(), from_own.ids.end(), chosen().begin()) &&
          !bounds(own_intervals_).admits(chosen())) {
        const Flip own_flip = describe_flip(router_, from_own, chosen());
        fault(checks::routing, own_flip.chosen, ": its ids do not follow from its own logits. By those, {}",
              own_flip.text);
        return false;
      }
    }
    ++(same ? judgement_.routing.same : judgement_.routing.near_ties);
    judgement_.routing.max_near_tie_margin = std::max(judgement_.routing.max_near_tie_margin, flip.margin);
    return true;
  }

  std::vector<double> exact_weights(std::span<const int32_t> ids) const {
    std::vector<double> weights = reference_weights(router_, exact_.scores, ids);
    if (declared_.defers_scale && router_.rule.scale != 0) {
      for (double& weight : weights) weight /= router_.rule.scale;
    }
    return weights;
  }

  // Wrong logits are one fault, whether the weights follow from them or from the right ones.
  std::vector<Enclosure> allowed_weights(std::span<const int32_t> ids, std::span<const float> found) const {
    if (own_are_wrong_) {
      std::vector<Enclosure> by_reference = bounds(allowed_).weights(ids);
      const auto holds = [](const Enclosure& allowed, float weight) { return allowed.holds(weight); };
      if (std::equal(by_reference.begin(), by_reference.end(), found.begin(), holds)) return by_reference;
    }
    return tightest_bounds().weights(ids);
  }

  void check_weight(int slot, int expert, float weight, double exact, Enclosure allowed) {
    if (!allowed.holds(weight) && slot >= top_k_) {
      fault(checks::weights, expert, ": shared slot {} has the weight {:.9g}, and not the declared {:.9g}", slot,
            weight, exact);
    } else if (!allowed.holds(weight)) {
      fault(checks::weights, expert,
            ", expert {}: the weight is {:.9g} and FP64 gives {:.9g}. From {}, {} scores and {} weights "
            "allow {:.9g} to {:.9g}",
            expert, weight, exact, own_.empty() ? "the reference logits" : "its own logits", name_of(precision_.scores),
            name_of(precision_.weights), allowed.low, allowed.high);
    }
    if (!allowed.holds(weight) && outputs_.ids) judgement_.slots.insert(slot);
    if (!std::isfinite(weight)) {
      judgement_.has_non_finite_weights = true;
      return;
    }
    WeightErrors& errors = judgement_.weights;
    ++errors.count;
    errors.max_absolute = std::max(errors.max_absolute, std::fabs(weight - exact));
    errors.max_relative =
        std::max(errors.max_relative, std::fabs(weight - exact) / std::max<double>(std::fabs(exact), FLT_MIN));
  }

  void check_weights() {
    const std::vector<float> weights = outputs_.weights.floats(row_);
    const std::vector<double> exact = exact_weights(chosen());
    const std::vector<Enclosure> allowed = allowed_weights(chosen(), weights);
    for (int slot = 0; slot < top_k_; ++slot)
      check_weight(slot, chosen()[slot], weights[slot], exact[slot], allowed[slot]);
    const double shared = declared_.shared_weight;
    const double slack = 2 * unit_roundoff(precision_.weights) * std::fabs(shared);
    for (int slot = top_k_; slot < std::ssize(weights); ++slot) {
      check_weight(slot, experts_ + slot - top_k_, weights[slot], shared, {shared - slack, shared + slack});
    }
  }

  // Without ids, the weights are compared in rising order, for the tokens whose experts are beyond doubt.
  void check_weights_without_ids() {
    std::vector<float> weights = outputs_.weights.floats(row_);
    weights.resize(top_k_);
    if (std::any_of(weights.begin(), weights.end(), [](float weight) { return std::isnan(weight); })) {
      return fault(checks::weights, no_expert, ": a weight is NaN");
    }
    if (truth_.ranks(token_) && !bounds(allowed_).forces(exact_.ids, exact_.kept_groups)) return;
    const std::vector<double> exact = exact_weights(exact_.ids);
    std::vector<int> order(top_k_);
    std::iota(order.begin(), order.end(), 0);
    std::sort(order.begin(), order.end(), [&](int a, int b) { return exact[a] < exact[b]; });
    std::vector<double> lows;
    std::vector<double> highs;
    for (const Enclosure& allowed : tightest_bounds().weights(exact_.ids)) {
      lows.push_back(allowed.low);
      highs.push_back(allowed.high);
    }
    std::sort(weights.begin(), weights.end());
    std::sort(lows.begin(), lows.end());
    std::sort(highs.begin(), highs.end());
    for (int i = 0; i < top_k_; ++i)
      check_weight(i, exact_.ids[order[i]], weights[i], exact[order[i]], {lows[i], highs[i]});
  }

  const Truth& truth_;
  const Router& router_;
  const Outputs& outputs_;
  const Declaration& declared_;
  const Precision precision_;
  RouteJudgement& judgement_;
  const int64_t row_, token_;
  const int experts_, top_k_;
  std::vector<Enclosure> allowed_;  // logits
  std::vector<double> own_;         // logits; empty unless the tier returned finite ones
  std::vector<Enclosure> own_intervals_;
  bool own_are_wrong_ = false;
  TokenRouting exact_;
};

}  // namespace

void RouteJudgement::merge(const RouteJudgement& later) {
  add_faults(later);
  add_errors(logits, later.logits);
  logit_squares += later.logit_squares;
  logits.rms = logits.count > 0 ? std::sqrt(logit_squares / static_cast<double>(logits.count)) : 0;
  add_errors(routing, later.routing);
  add_errors(weights, later.weights);
  experts.insert(later.experts.begin(), later.experts.end());
  missed_experts.insert(later.missed_experts.begin(), later.missed_experts.end());
  slots.insert(later.slots.begin(), later.slots.end());
  has_unwritten_logits |= later.has_unwritten_logits;
  has_non_finite_weights |= later.has_non_finite_weights;
}

RouteJudgement judge(const Truth& truth, const Outputs& outputs, const Declaration& declared) {
  const Outputs logical = truth.router.replicas ? with_logical_ids(truth.router.replicas, outputs) : Outputs();
  // Fixed chunks, merged in order, give the same report on any number of threads.
  constexpr int64_t chunk_rows = 64;
  std::vector<RouteJudgement> chunks((outputs.rows() + chunk_rows - 1) / chunk_rows);
#pragma omp parallel for schedule(dynamic) if (chunks.size() > 1)
  for (int64_t chunk = 0; chunk < std::ssize(chunks); ++chunk) {
    for (int64_t row = chunk * chunk_rows; row < std::min(outputs.rows(), (chunk + 1) * chunk_rows); ++row) {
      RowJudge(truth, truth.router.replicas ? logical : outputs, declared, row, chunks[chunk]).judge();
    }
  }
  RouteJudgement all;
  for (const RouteJudgement& chunk : chunks) all.merge(chunk);
  return all;
}

}  // namespace routerlab
