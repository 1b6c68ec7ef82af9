#include "core/model/options.h"

#include <cmath>

#include "core/support/error.h"

namespace routerlab {
namespace {

void validate_ranges(const RouterSpec& spec) {
  const RoutingRule& rule = spec.rule;
  const auto is_positive = [](double value) { return value > 0 && std::isnormal(static_cast<float>(value)); };
  if (!is_positive(rule.logit_scale))
    throw bad_input("logit_scale is {}: it must be above 0, and within the range of fp32", rule.logit_scale);
  for (const auto& [name, value] : {std::pair{"soft_cap", rule.soft_cap}, {"sum_floor", rule.sum_floor}}) {
    if (value != 0 && !is_positive(value))
      throw bad_input("{} is {}: it must be 0 for none, or above 0 and within the range of fp32", name, value);
  }
  if (rule.mixer_threshold != 0 && !(is_positive(rule.mixer_threshold) && rule.mixer_threshold < 1))
    throw bad_input("mixer_threshold is {}: it must be 0 for none, or between 0 and 1", rule.mixer_threshold);
  const auto require_within = [](const char* name, int value, int most, const char* why) {
    if (value < 0 || value > most) throw bad_input("{} is {}: it must be from 0 to {}{}", name, value, most, why);
  };
  require_within("shared_experts", rule.shared_experts, rule.top_k - 1, ", since top_k counts the shared experts too");
  require_within("zero_experts", rule.zero_experts, spec.experts - 1, ", since E counts the zero experts too");
  require_within("image_token_first", rule.image_token_first, INT32_MAX, "");
  require_within("group_best", rule.group_best, max_experts, "");
  require_within("group_quota", rule.group_quota, max_experts, "");
  require_within("the number of replicas for one expert", spec.replicas, max_experts, "");
}

void validate_mixer(const RouterSpec& spec) {
  const RoutingRule& rule = spec.rule;
  for (const auto& [conflicts, fix] : {std::pair{rule.scoring != Scoring::softmax, "set scoring to softmax"},
                                       {rule.renormalize, "set renormalize to 0"},
                                       {rule.groups != 1, "set groups to 1"},
                                       {rule.shared_experts > 0, "remove shared_experts"},
                                       {spec.has_selection_bias, "remove selection_bias"},
                                       {spec.hashed(), "remove hash_table"},
                                       {spec.has_given_ids, "remove given_ids"}}) {
    if (conflicts) throw bad_input("mixer_threshold chooses and weights experts in a way of its own: {}", fix);
  }
}

}  // namespace

std::vector<std::string> options_in_use(const RouterSpec& spec) {
  std::vector<std::string> names;
  const RoutingRule plain;
  for_each_rule_option([&](const char* name, auto member) {
    if (spec.rule.*member != plain.*member) names.emplace_back(name);
  });
  if (spec.has_image_bias) names.emplace_back("image_bias");
  if (spec.replicas > 0) names.emplace_back("replicas");
  if (spec.has_given_ids) names.emplace_back("given_ids");
  return names;
}

std::vector<std::string> options_to_follow(const RouterSpec& spec) {
  std::vector<std::string> names = options_in_use(spec);
  std::erase_if(names,
                [](const std::string& name) { return name == "zero_experts" || name.starts_with("image_token"); });
  return names;
}

void validate_options(const RouterSpec& spec) {
  const RoutingRule& rule = spec.rule;
  validate_ranges(spec);
  if (rule.mixer_threshold > 0) validate_mixer(spec);
  const auto require = [](bool is_used, const char* name, bool has_meaning, const char* need) {
    if (is_used && !has_meaning) throw bad_input("{0} means nothing without {1}: add that, or remove {0}", name, need);
  };
  require(rule.sum_floor > 0, "sum_floor", rule.renormalize, "renormalize");
  require(rule.bias_on_logits, "bias_on_logits", spec.has_selection_bias, "a selection_bias");
  require(rule.group_best > 0, "group_best", rule.drops_groups(), "a top_groups that is below groups");
  require(rule.group_quota > 0, "group_quota", rule.groups > 1, "a number of groups above 1");
  require(spec.has_image_bias, "image_bias", spec.has_selection_bias || spec.hashed(),
          "a selection_bias or a hash_table for the other tokens");
  require(spec.has_image_bias, "image_bias", rule.image_token_first <= rule.image_token_last,
          "a range of ids, from image_token_first up to image_token_last");
  require(rule.image_token_first != 0 || rule.image_token_last != -1, "the range of image tokens", spec.has_image_bias,
          "an image_bias");
  if (rule.shared_experts > 0 && rule.zero_experts > 0)
    throw bad_input("shared_experts and zero_experts both name the last experts: keep one of them");
}

}  // namespace routerlab
