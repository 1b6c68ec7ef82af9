// The routing formula of docs/routing.md in FP64, for one token with finite logits.
#pragma once

#include <span>
#include <vector>

#include "core/model/router.h"

namespace routerlab {

struct TokenRouting {
  std::vector<double> shaped;        // y
  std::vector<double> scores;        // s
  std::vector<double> ranking;       // u; or y, where that decides
  std::vector<double> group_scores;  // if groups are dropped
  std::vector<int32_t> kept_groups;  // best first
  std::vector<int32_t> ids;          // logical. Best first, a tie to the lower id, and then the shared ones
  bool is_listed = false;            // the ids come from a hash table, or were given
};

// `token_id` matters only with a hash table or an image bias.
TokenRouting reference_routing(const Router& router, std::span<const double> logits, int32_t token_id = 0,
                               std::span<const int32_t> given_ids = {});

// How far the ranking is from choosing other experts: the gap at rank k, or at the cut between groups if that is less.
// Infinite where there is no other choice.
double routing_margin(const Router& router, const TokenRouting& routing);

// For any choice of experts.
std::vector<double> reference_weights(const Router& router, std::span<const double> scores,
                                      std::span<const int32_t> ids);

// For the scorings that look at one logit alone.
double pointwise_score(Scoring scoring, double logit);

// y, from z.
double shaped_logit(const RoutingRule& rule, double logit);

// Such a token is ranked, even where the others go by a hash table.
bool takes_image_bias(const Router& router, int32_t token_id);
// Empty without one.
std::span<const float> selection_bias_of(const Router& router, int32_t token_id);

double group_score(const RoutingRule& rule, std::span<const double> members);

// Whether these experts hold all that their group may give. `ids` may include the shared ones.
bool fills_quota(const RoutingRule& rule, int64_t group_size, std::span<const int32_t> ids, int64_t group);

}  // namespace routerlab
