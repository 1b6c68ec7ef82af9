#include "stages/route/judge/reference_routing.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "core/model/options.h"

namespace routerlab {
namespace {

std::vector<int32_t> best_of(std::vector<int32_t> candidates, const std::vector<double>& values, int count) {
  std::partial_sort(candidates.begin(), candidates.begin() + count, candidates.end(),
                    [&](int32_t a, int32_t b) { return values[a] != values[b] ? values[a] > values[b] : a < b; });
  candidates.resize(count);
  return candidates;
}

void append_run(std::vector<int32_t>& list, int64_t first, int64_t count) {
  list.resize(list.size() + count);
  std::iota(list.end() - count, list.end(), first);
}

std::vector<double> scores_of(Scoring scoring, std::span<const double> logits) {
  std::vector<double> scores(logits.begin(), logits.end());
  if (scoring != Scoring::softmax) {
    for (double& z : scores) z = pointwise_score(scoring, z);
    return scores;
  }
  const double largest = *std::max_element(logits.begin(), logits.end());
  for (double& z : scores) z = std::exp(z - largest);
  const double sum = std::accumulate(scores.begin(), scores.end(), 0.0);
  for (double& score : scores) score /= sum;
  return scores;
}

// Each expert's share among itself and the close ones behind it, since those ahead of it are gone when its turn comes.
std::vector<double> mixer_scores(double threshold, const std::vector<double>& logits) {
  std::vector<int32_t> order;
  append_run(order, 0, std::ssize(logits));
  order = best_of(order, logits, static_cast<int>(order.size()));
  std::vector<double> scores(logits.size());
  for (auto expert = order.begin(); expert != order.end(); ++expert) {
    const double own = logits[*expert];
    double sum = 0;
    for (const int32_t other : std::span(expert, order.end())) {
      if (own - logits[other] > threshold * std::max(std::fabs(logits[other]), own)) break;
      sum += std::exp(logits[other] - own);
    }
    scores[*expert] = 1 / sum;
  }
  return scores;
}

void choose(const RoutingRule& rule, TokenRouting& routing) {
  const int ranked = ranked_experts(rule, std::ssize(routing.ranking));
  const int64_t size = ranked / rule.groups;
  std::vector<int32_t> groups;
  append_run(groups, 0, rule.groups);
  if (rule.drops_groups()) {
    for (const int32_t group : groups)
      routing.group_scores.push_back(group_score(rule, std::span(routing.ranking).subspan(group * size, size)));
    groups = routing.kept_groups = best_of(groups, routing.group_scores, rule.top_groups);
  }
  std::vector<int32_t> candidates;
  for (const int32_t group : groups) {
    std::vector<int32_t> members;
    append_run(members, group * size, size);
    if (rule.group_quota > 0 && rule.group_quota < size) members = best_of(members, routing.ranking, rule.group_quota);
    candidates.insert(candidates.end(), members.begin(), members.end());
  }
  routing.ids = best_of(std::move(candidates), routing.ranking, ranked_slots(rule));
  append_run(routing.ids, ranked, rule.shared_experts);
}

}  // namespace

double pointwise_score(Scoring scoring, double logit) {
  if (scoring == Scoring::sigmoid) return 1 / (1 + std::exp(-logit));
  return std::sqrt(std::max(logit, 0.0) + std::log1p(std::exp(-std::fabs(logit))));
}

double shaped_logit(const RoutingRule& rule, double logit) {
  return rule.soft_cap > 0 ? rule.soft_cap * std::tanh(rule.logit_scale * logit / rule.soft_cap)
                           : rule.logit_scale * logit;
}

bool takes_image_bias(const Router& router, int32_t token_id) {
  return router.image_bias && is_image_token(router.rule, token_id);
}

std::span<const float> selection_bias_of(const Router& router, int32_t token_id) {
  return (takes_image_bias(router, token_id) ? router.image_bias : router.selection_bias).row<float>(0);
}

double group_score(const RoutingRule& rule, std::span<const double> members) {
  std::vector<double> best(group_terms(rule), -std::numeric_limits<double>::infinity());
  std::ranges::partial_sort_copy(members, best, std::greater{});
  return std::accumulate(best.begin(), best.end(), 0.0);
}

bool fills_quota(const RoutingRule& rule, int64_t group_size, std::span<const int32_t> ids, int64_t group) {
  return rule.group_quota > 0 &&
         std::ranges::count_if(ids, [&](int32_t id) { return id / group_size == group; }) >= rule.group_quota;
}

TokenRouting reference_routing(const Router& router, std::span<const double> logits, int32_t token_id,
                               std::span<const int32_t> given_ids) {
  const RoutingRule& rule = router.rule;
  TokenRouting routing{.shaped = {logits.begin(), logits.end()}};
  std::vector<double>& shaped = routing.shaped;
  for (double& logit : shaped) logit = shaped_logit(rule, logit);
  routing.scores =
      rule.mixer_threshold > 0 ? mixer_scores(rule.mixer_threshold, shaped) : scores_of(rule.scoring, shaped);

  const std::span<const float> bias = selection_bias_of(router, token_id);
  routing.ranking = rule.bias_on_logits || (bias.empty() && !rule.drops_groups()) ? shaped : routing.scores;
  for (size_t expert = 0; expert < bias.size(); ++expert) routing.ranking[expert] += bias[expert];

  if (given_ids.empty() && router.hash_table && !takes_image_bias(router, token_id))
    given_ids = router.hash_table.row<int32_t>(token_id);
  routing.ids.assign(given_ids.begin(), given_ids.end());
  routing.is_listed = !given_ids.empty();
  if (!routing.is_listed) choose(rule, routing);
  return routing;
}

double routing_margin(const Router& router, const TokenRouting& routing) {
  double margin = std::numeric_limits<double>::infinity();
  if (routing.is_listed) return margin;
  const RoutingRule& rule = router.rule;
  const int ranked = ranked_experts(rule, std::ssize(routing.ranking));
  const int size = ranked / rule.groups;
  const std::span<const int32_t> ids = std::span(routing.ids).first(ranked_slots(rule));
  for (int32_t expert = 0; expert < ranked; ++expert) {
    const int32_t group = expert / size;
    if (!routing.kept_groups.empty() && std::ranges::count(routing.kept_groups, group) == 0) {
      margin = std::min(margin, routing.group_scores[routing.kept_groups.back()] - routing.group_scores[group]);
    } else if (std::ranges::count(ids, expert) == 0) {
      const bool is_full = fills_quota(rule, size, ids, group);
      const auto rival =
          std::find_if(ids.rbegin(), ids.rend(), [&](int32_t id) { return !is_full || id / size == group; });
      margin = std::min(margin, routing.ranking[*rival] - routing.ranking[expert]);
    }
  }
  return margin;
}

std::vector<double> reference_weights(const Router& router, std::span<const double> scores,
                                      std::span<const int32_t> ids) {
  const RoutingRule& rule = router.rule;
  double sum = rule.epsilon;
  for (const int32_t id : ids) sum += scores[id];
  sum = std::max(sum, rule.sum_floor);
  std::vector<double> weights;
  for (const int32_t id : ids) {
    const double share = rule.renormalize && sum > 0 ? scores[id] / sum : scores[id];
    weights.push_back(share * rule.scale * (router.expert_scale ? router.expert_scale.row<float>(0)[id] : 1.0));
  }
  return weights;
}

}  // namespace routerlab
