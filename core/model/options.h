// The further options of the formula, by the names that fixtures, plug-ins and messages use (docs/routing.md).
#pragma once

#include <string>
#include <vector>

#include "core/model/router_spec.h"

namespace routerlab {

// Calls visit(name, member) for each that is an attribute of the rule.
template <class Visit>
void for_each_rule_option(Visit visit) {
  visit("logit_scale", &RoutingRule::logit_scale);
  visit("soft_cap", &RoutingRule::soft_cap);
  visit("bias_on_logits", &RoutingRule::bias_on_logits);
  visit("group_best", &RoutingRule::group_best);
  visit("group_quota", &RoutingRule::group_quota);
  visit("shared_experts", &RoutingRule::shared_experts);
  visit("zero_experts", &RoutingRule::zero_experts);
  visit("sum_floor", &RoutingRule::sum_floor);
  visit("mixer_threshold", &RoutingRule::mixer_threshold);
  visit("image_token_first", &RoutingRule::image_token_first);
  visit("image_token_last", &RoutingRule::image_token_last);
}

// Those in use, tensors included.
std::vector<std::string> options_in_use(const RouterSpec& spec);

// Those of them that a gate has to follow. Zero experts change no route, and the image tokens go with image_bias.
std::vector<std::string> options_to_follow(const RouterSpec& spec);

// Throws bad_input for a value out of range, or options that mean nothing together.
void validate_options(const RouterSpec& spec);

inline int ranked_experts(const RoutingRule& rule, int64_t experts) {
  return static_cast<int>(experts) - rule.shared_experts;
}
inline int ranked_slots(const RoutingRule& rule) { return rule.top_k - rule.shared_experts; }

inline bool is_image_token(const RoutingRule& rule, int32_t token_id) {
  return token_id >= rule.image_token_first && token_id <= rule.image_token_last;
}

// Those that are spread over ranks. A zero expert computes nothing, and every rank has the shared ones.
inline int placed_experts(const RouterSpec& spec) {
  return spec.experts - spec.rule.zero_experts - spec.rule.shared_experts;
}

// How many of a group's values its score adds up.
inline int group_terms(const RoutingRule& rule) {
  return rule.group_best > 0 ? rule.group_best : rule.group_score == GroupScore::max ? 1 : 2;
}

}  // namespace routerlab
