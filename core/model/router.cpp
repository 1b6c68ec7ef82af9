#include "core/model/router.h"

#include "core/support/names.h"

namespace routerlab {
namespace {

void validate_groups(const RouterSpec& spec) {
  const RoutingRule& rule = spec.rule;
  if (rule.groups < 1 || spec.experts % rule.groups != 0) {
    throw bad_input("{} experts do not divide into {} groups: set groups to a divisor", spec.experts, rule.groups);
  }
  if (rule.top_groups < 1 || rule.top_groups > rule.groups) {
    throw bad_input("top_groups is {}: it must be from 1 to groups ({})", rule.top_groups, rule.groups);
  }
  const int group_size = spec.experts / rule.groups;
  if (rule.top_k > rule.top_groups * group_size) {
    throw bad_input("top_k is {}, but the kept groups hold {}: lower top_k or raise top_groups", rule.top_k,
                    counted(int64_t{rule.top_groups} * group_size, "expert"));
  }
  if (rule.drops_groups() && rule.group_score == GroupScore::top2sum && group_size < 2) {
    throw bad_input("group_score top2sum needs two experts in a group: use max, or fewer groups");
  }
}

}  // namespace

Tokens Tokens::first(int64_t count) const {
  return {hidden.first_rows(count), logits.first_rows(count), token_ids.first_rows(count),
          is_padding.first_rows(count)};
}

Tokens gather_rows(const Tokens& tokens, std::span<const int64_t> rows) {
  return {gather_rows(tokens.hidden, rows), gather_rows(tokens.logits, rows), gather_rows(tokens.token_ids, rows),
          gather_rows(tokens.is_padding, rows)};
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
  if (rule.renormalize) parts.emplace_back("renormalised");
  if (rule.renormalize && rule.epsilon != 0) parts.push_back(fmt::format("epsilon {:g}", rule.epsilon));
  if (rule.scale != 1) parts.push_back(fmt::format("scale {:g}", rule.scale));
  if (spec.has_bias) parts.emplace_back("bias");
  if (spec.has_selection_bias) parts.emplace_back("selection bias");
  if (rule.drops_groups()) {
    parts.push_back(fmt::format("{} of {} groups by {}", rule.top_groups, rule.groups, name_of(rule.group_score)));
  }
  if (spec.has_expert_scale) parts.emplace_back("expert scales");
  if (spec.hashed()) parts.emplace_back("hash table");
  return join(parts, ", ");
}

}  // namespace routerlab
