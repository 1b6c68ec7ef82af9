#include "core/model/router.h"

#include "core/model/options.h"
#include "core/support/names.h"

namespace routerlab {
namespace {

void validate_groups(const RouterSpec& spec) {
  const RoutingRule& rule = spec.rule;
  const int ranked = ranked_experts(rule, spec.experts);
  if (rule.groups < 1 || ranked % rule.groups != 0) {
    throw bad_input("{} {}experts do not divide into {} groups: set groups to a divisor", ranked,
                    rule.shared_experts > 0 ? "unshared " : "", rule.groups);
  }
  if (rule.top_groups < 1 || rule.top_groups > rule.groups) {
    throw bad_input("top_groups is {}: it must be from 1 to groups ({})", rule.top_groups, rule.groups);
  }
  const int group_size = ranked / rule.groups;
  if (ranked_slots(rule) > rule.top_groups * group_size) {
    throw bad_input("top_k is {}, but the kept groups hold {}: lower top_k or raise top_groups", rule.top_k,
                    counted(int64_t{rule.top_groups} * group_size, "expert"));
  }
  if (rule.group_quota > 0 && ranked_slots(rule) > rule.top_groups * rule.group_quota) {
    throw bad_input("top_k is {}, but group_quota lets the kept groups give {}: lower top_k or raise group_quota",
                    rule.top_k, counted(int64_t{rule.top_groups} * rule.group_quota, "expert"));
  }
  if (rule.group_best > group_size)
    throw bad_input("group_best is {}, but a group has {}: lower it", rule.group_best, counted(group_size, "expert"));
  if (rule.drops_groups() && group_terms(rule) > group_size) {
    throw bad_input("group_score top2sum needs two experts in a group: use max, or fewer groups");
  }
}

}  // namespace

Tokens Tokens::first(int64_t count) const {
  return {hidden.first_rows(count), logits.first_rows(count), token_ids.first_rows(count), is_padding.first_rows(count),
          given_ids.first_rows(count)};
}

Tokens gather_rows(const Tokens& tokens, std::span<const int64_t> rows) {
  return {gather_rows(tokens.hidden, rows), gather_rows(tokens.logits, rows), gather_rows(tokens.token_ids, rows),
          gather_rows(tokens.is_padding, rows), gather_rows(tokens.given_ids, rows)};
}

RouterSpec spec_of(const Router& router, const Tokens& tokens) {
  RouterSpec spec;
  spec.hidden = static_cast<int>(router.weight.columns());
  spec.experts = static_cast<int>(router.weight ? router.weight.rows() : tokens.logits.columns());
  spec.rule = router.rule;
  spec.input_dtype = tokens.hidden ? tokens.hidden.dtype() : tokens.logits.dtype();
  spec.weight_dtype = router.weight ? router.weight.dtype() : spec.input_dtype;
  spec.bias_dtype = router.bias ? router.bias.dtype() : spec.weight_dtype;
  spec.has_bias = static_cast<bool>(router.bias);
  spec.has_selection_bias = static_cast<bool>(router.selection_bias);
  spec.has_expert_scale = static_cast<bool>(router.expert_scale);
  spec.vocabulary = static_cast<int>(router.hash_table.rows());
  spec.has_image_bias = static_cast<bool>(router.image_bias);
  spec.replicas = static_cast<int>(router.replicas.columns());
  spec.has_given_ids = static_cast<bool>(tokens.given_ids);
  return spec;
}

void validate(const RouterSpec& spec) {
  const RoutingRule& rule = spec.rule;
  if (spec.hidden < 0 || spec.hidden > max_hidden) {
    throw bad_input("the hidden size is {}: the limit is {}", spec.hidden, max_hidden);
  }
  if (spec.experts < 1 || spec.experts > max_experts) {
    throw bad_input("there are {} experts: from 1 to {} are supported", spec.experts, max_experts);
  }
  if (rule.top_k < 1 || rule.top_k > std::min(max_top_k, spec.experts)) {
    throw bad_input("top_k is {}: with {} it must be from 1 to {}", rule.top_k, counted(spec.experts, "expert"),
                    std::min(max_top_k, spec.experts));
  }
  if (!std::isfinite(static_cast<float>(rule.scale))) throw bad_input("scale is {}: it must be finite", rule.scale);
  if (!std::isfinite(static_cast<float>(rule.epsilon)) || rule.epsilon < 0) {
    throw bad_input("epsilon is {}: it must be finite and not negative", rule.epsilon);
  }
  validate_options(spec);
  validate_groups(spec);
}

std::string describe_shape(const RouterSpec& spec) {
  const std::string gate = fmt::format("E {}, k {}", spec.experts, spec.rule.top_k);
  if (spec.hidden == 0) return fmt::format("{}, {} logits", gate, name_of(spec.input_dtype));
  const std::string weights =
      spec.weight_dtype == spec.input_dtype ? "" : fmt::format(" with {} weights", name_of(spec.weight_dtype));
  return fmt::format("H {}, {}, {}{}", spec.hidden, gate, name_of(spec.input_dtype), weights);
}

std::string describe_rule(const RouterSpec& spec) {
  const RoutingRule& rule = spec.rule;
  std::vector<std::string> parts = {name_of(rule.scoring)};
  const auto add = [&](bool applies, std::string part) {
    if (applies) parts.push_back(std::move(part));
  };
  add(rule.logit_scale != 1, fmt::format("logit scale {:g}", rule.logit_scale));
  add(rule.soft_cap > 0, fmt::format("soft cap {:g}", rule.soft_cap));
  add(rule.mixer_threshold > 0, fmt::format("sparsemixer at {:g}", rule.mixer_threshold));
  add(rule.renormalize, "renormalised");
  add(rule.renormalize && rule.epsilon != 0, fmt::format("epsilon {:g}", rule.epsilon));
  add(rule.sum_floor > 0, fmt::format("sum floor {:g}", rule.sum_floor));
  add(rule.scale != 1, fmt::format("scale {:g}", rule.scale));
  add(spec.has_bias, "bias");
  add(spec.has_selection_bias, rule.bias_on_logits ? "selection bias on the logits" : "selection bias");
  add(spec.has_image_bias, "image bias");
  add(rule.drops_groups(),
      fmt::format("{} of {} groups by {}", rule.top_groups, rule.groups,
                  rule.group_best > 0 ? fmt::format("their best {}", rule.group_best) : name_of(rule.group_score)));
  add(rule.group_quota > 0, fmt::format("at most {} from each of {} groups", rule.group_quota, rule.groups));
  add(rule.shared_experts > 0, counted(rule.shared_experts, "shared expert"));
  add(rule.zero_experts > 0, counted(rule.zero_experts, "zero expert"));
  add(spec.has_expert_scale, "expert scales");
  add(spec.hashed(), "hash table");
  add(spec.has_given_ids, "given ids");
  add(spec.replicas > 0, "replicas");
  return join(parts, ", ");
}

}  // namespace routerlab
