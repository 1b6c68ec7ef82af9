// The routing formula of docs/routing.md in FP64, for one token with finite logits.
#pragma once

#include <span>
#include <vector>

#include "core/model/router.h"

namespace routerlab {

struct TokenRouting {
  std::vector<double> scores;        // s
  std::vector<double> ranking;       // s + selection bias; or the logits, where those decide
  std::vector<double> group_scores;  // if groups are dropped
  std::vector<int32_t> kept_groups;  // best first
  std::vector<int32_t> ids;          // best first, and a tie goes to the lower id
};

// `token_id` matters only with a hash table.
TokenRouting reference_routing(const Router& router, std::span<const double> logits, int32_t token_id = 0);

// How far the ranking is from choosing other experts: the gap at rank k, or at the cut between groups if that is less.
// Infinite where there is no other choice.
double routing_margin(const Router& router, const TokenRouting& routing);

// For any choice of experts.
std::vector<double> reference_weights(const Router& router, std::span<const double> scores,
                                      std::span<const int32_t> ids);

// For the scorings that look at one logit alone.
double pointwise_score(Scoring scoring, double logit);

double group_score(GroupScore kind, std::span<const double> members);

}  // namespace routerlab
