#include "stages/route/judge/reference_routing.h"

#include <algorithm>
#include <limits>
#include <numeric>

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

}  // namespace

double pointwise_score(Scoring scoring, double logit) {
  if (scoring == Scoring::sigmoid) return 1 / (1 + std::exp(-logit));
  return std::sqrt(std::max(logit, 0.0) + std::log1p(std::exp(-std::fabs(logit))));
}

double group_score(GroupScore kind, std::span<const double> members) {
  double largest = -std::numeric_limits<double>::infinity();
  double second = largest;
  for (const double member : members) {
    second = std::max(second, std::min(largest, member));
    largest = std::max(largest, member);
  }
  return kind == GroupScore::max ? largest : largest + second;
}

TokenRouting reference_routing(const Router& router, std::span<const double> logits, int32_t token_id) {
  const RoutingRule& rule = router.rule;
  const int64_t experts = std::ssize(logits);
  TokenRouting routing{.scores = scores_of(rule.scoring, logits)};

  routing.ranking = routing.scores;
  if (router.selection_bias) {
    for (int64_t e = 0; e < experts; ++e) routing.ranking[e] += router.selection_bias.row<float>(0)[e];
  } else if (!rule.drops_groups()) {
    routing.ranking.assign(logits.begin(), logits.end());
  }

  if (router.hash_table) {
    const auto row = router.hash_table.row<int32_t>(token_id);
    routing.ids.assign(row.begin(), row.end());
    return routing;
  }

  std::vector<int32_t> candidates;
  if (rule.drops_groups()) {
    const int64_t size = experts / rule.groups;
    for (int64_t group = 0; group < rule.groups; ++group) {
      routing.group_scores.push_back(
          group_score(rule.group_score, std::span(routing.ranking).subspan(group * size, size)));
    }
    append_run(routing.kept_groups, 0, rule.groups);
    routing.kept_groups = best_of(routing.kept_groups, routing.group_scores, rule.top_groups);
    for (const int32_t group : routing.kept_groups) append_run(candidates, group * size, size);
  } else {
    append_run(candidates, 0, experts);
  }
  routing.ids = best_of(std::move(candidates), routing.ranking, rule.top_k);
  return routing;
}

double routing_margin(const Router& router, const TokenRouting& routing) {
  double margin = std::numeric_limits<double>::infinity();
  if (router.hash_table) return margin;
  const int32_t experts = static_cast<int32_t>(routing.ranking.size());
  for (int32_t expert = 0; expert < experts; ++expert) {
    const int32_t group = expert / (experts / router.rule.groups);
    if (!routing.kept_groups.empty() && std::ranges::count(routing.kept_groups, group) == 0) {
      margin = std::min(margin, routing.group_scores[routing.kept_groups.back()] - routing.group_scores[group]);
    } else if (std::ranges::count(routing.ids, expert) == 0) {
      margin = std::min(margin, routing.ranking[routing.ids.back()] - routing.ranking[expert]);
    }
  }
  return margin;
}

std::vector<double> reference_weights(const Router& router, std::span<const double> scores,
                                      std::span<const int32_t> ids) {
  const RoutingRule& rule = router.rule;
  double sum = rule.epsilon;
  for (const int32_t id : ids) sum += scores[id];
  std::vector<double> weights;
  for (const int32_t id : ids) {
    const double share = rule.renormalize && sum > 0 ? scores[id] / sum : scores[id];
    weights.push_back(share * rule.scale * (router.expert_scale ? router.expert_scale.row<float>(0)[id] : 1.0));
  }
  return weights;
}

}  // namespace routerlab
