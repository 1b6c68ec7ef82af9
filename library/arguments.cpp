// The library does without fmt, and so without core's validate().
#include "library/arguments.h"

#include <algorithm>

#include "core/model/options.h"
#include "library/messages.h"

namespace routerlab::library {
namespace {

DType float_type(const char* name, int32_t dtype) {
  require(is_float(static_cast<DType>(dtype)), name, " must be bf16, fp16 or fp32");
  return static_cast<DType>(dtype);
}

RoutingRule checked_rule(const rl_router& router, const rl_options& options) {
  require_within("top_k", router.top_k, 1, std::min(max_top_k, router.experts));
  require_within("scoring", router.scoring, RL_SOFTMAX, RL_SQRTSOFTPLUS);
  require_within("group_score", router.group_score, RL_GROUP_TOP2SUM, RL_GROUP_MAX);
  require(std::isfinite(static_cast<float>(router.scale)), "scale must be finite");
  require(std::isfinite(static_cast<float>(router.epsilon)) && router.epsilon >= 0,
          "epsilon must be finite and not negative");
  const auto is_positive = [](double value) { return value > 0 && std::isnormal(static_cast<float>(value)); };
  require(is_positive(options.logit_scale), "logit_scale must be above 0, and within the range of fp32");
  for (const auto& [name, value] : {std::pair{"soft_cap", options.soft_cap},
                                    {"sum_floor", options.sum_floor},
                                    {"mixer_threshold", options.mixer_threshold}}) {
    require(value == 0 || is_positive(value), name, " must be 0 for none, or above 0 and within the range of fp32");
  }
  require(options.mixer_threshold < 1, "mixer_threshold must be below 1");
  require_within("shared_experts", options.shared_experts, 0, router.top_k - 1);
  require_within("zero_experts", options.zero_experts, 0, router.experts - 1);
  require_within("group_quota", options.group_quota, 0, max_experts);
  return {.top_k = router.top_k,
          .scoring = static_cast<Scoring>(router.scoring),
          .renormalize = router.renormalize != 0,
          .epsilon = router.epsilon,
          .scale = router.scale,
          .groups = router.groups,
          .top_groups = router.top_groups,
          .group_score = static_cast<GroupScore>(router.group_score),
          .logit_scale = options.logit_scale,
          .soft_cap = options.soft_cap,
          .bias_on_logits = options.bias_on_logits != 0,
          .group_best = options.group_best,
          .group_quota = options.group_quota,
          .shared_experts = options.shared_experts,
          .zero_experts = options.zero_experts,
          .sum_floor = options.sum_floor,
          .mixer_threshold = options.mixer_threshold,
          .image_token_first = options.image_token_first,
          .image_token_last = options.image_token_last};
}

void check_groups(const RouterSpec& spec) {
  const RoutingRule& rule = spec.rule;
  const int ranked = ranked_experts(rule, spec.experts);
  require(rule.groups >= 1 && ranked % rule.groups == 0, "groups is ", rule.groups, ": it must be a divisor of the ",
          ranked, rule.shared_experts > 0 ? " unshared" : "", " experts, or 1 for none");
  require_within("top_groups", rule.top_groups, 1, rule.groups);
  const int group_size = ranked / rule.groups;
  require(ranked_slots(rule) <= rule.top_groups * group_size, "the kept groups hold ", rule.top_groups * group_size,
          " experts: lower top_k or raise top_groups");
  require(rule.group_quota == 0 || ranked_slots(rule) <= rule.top_groups * rule.group_quota,
          "the kept groups may give ", rule.top_groups * rule.group_quota,
          " experts: lower top_k or raise group_quota");
  require_within("group_best", rule.group_best, 0, group_size);
  require(!rule.drops_groups() || group_terms(rule) <= group_size,
          "top2sum needs two experts in a group: use max, or fewer groups");
}

// An option that would have no effect is a mistake.
void check_options_together(const RouterSpec& spec) {
  const RoutingRule& rule = spec.rule;
  require(rule.sum_floor == 0 || rule.renormalize, "sum_floor needs renormalize");
  require(!rule.bias_on_logits || spec.has_selection_bias, "bias_on_logits needs a selection_bias");
  require(rule.group_best == 0 || rule.drops_groups(), "group_best needs a top_groups that is below groups");
  require(rule.group_quota == 0 || rule.groups > 1, "group_quota needs more than one group");
  require(!spec.has_image_bias || spec.has_selection_bias || spec.hashed(),
          "image_bias needs a selection_bias or a hash_table for the other tokens");
  require(spec.has_image_bias ? rule.image_token_first <= rule.image_token_last
                              : rule.image_token_first == 0 && rule.image_token_last == -1,
          "give both image_bias and a range from image_token_first up to image_token_last, or neither");
  require(rule.shared_experts == 0 || rule.zero_experts == 0,
          "shared_experts and zero_experts both name the last experts: keep one of them");
  const bool suits_mixer = rule.scoring == Scoring::softmax && !rule.renormalize && rule.groups == 1 &&
                           rule.shared_experts == 0 && !spec.has_selection_bias && !spec.hashed() &&
                           !spec.has_given_ids;
  require(rule.mixer_threshold == 0 || suits_mixer,
          "mixer_threshold needs softmax without renormalize, and takes no groups, shared_experts, selection_bias, "
          "hash_table or given_ids");
}

void add_rule(RouterView& view, const rl_router& router, const rl_options& options, bool has_given_ids) {
  // Before any other member is read: a shorter struct does not have them.
  require(options.size == sizeof(rl_options), "the options' size is ", options.size, ", and this library's is ",
          sizeof(rl_options), ": start from RL_DEFAULT_OPTIONS, in this library's header");
  require_within("the number of replicas for one expert", options.replica_columns, 0, max_experts);
  require((options.replica_columns > 0) == (options.replicas != nullptr),
          "give both the replicas and their replica_columns, or neither");
  view.image_bias = options.image_bias;
  view.replicas = options.replicas;
  view.spec.rule = checked_rule(router, options);
  view.spec.has_image_bias = options.image_bias != nullptr;
  view.spec.replicas = options.replica_columns;
  view.spec.has_given_ids = has_given_ids || options.has_given_ids != 0;
  check_groups(view.spec);
  check_options_together(view.spec);
}

// Without the weight and the bias.
RouterView checked_gate(const rl_router* router) {
  require(router != nullptr, "the router is NULL");
  require_within("the number of experts", router->experts, 1, max_experts);
  require(router->vocabulary >= 0 && (router->vocabulary > 0) == (router->hash_table != nullptr),
          "give both a hash table and its vocabulary, or neither");
  return {.spec = {.experts = router->experts,
                   .has_selection_bias = router->selection_bias != nullptr,
                   .has_expert_scale = router->expert_scale != nullptr,
                   .vocabulary = router->vocabulary},
          .selection_bias = router->selection_bias,
          .expert_scale = router->expert_scale,
          .hash_table = router->hash_table};
}

}  // namespace

View checked_view(const char* name, const rl_matrix& matrix, DType dtype, int64_t rows, int64_t columns) {
  require(matrix.data != nullptr, name, " is missing");
  require(matrix.dtype == static_cast<int32_t>(dtype), name, " must be ", dtype == DType::int32 ? "int32" : "fp32");
  require(matrix.rows == rows && matrix.columns == columns, name, " is [", matrix.rows, ", ", matrix.columns,
          "]: it must be [", rows, ", ", columns, "]");
  require(rows == 1 || matrix.stride >= columns, "the row stride of ", name, " is ", matrix.stride,
          ": it must be at least ", columns);
  require(reinterpret_cast<uintptr_t>(matrix.data) % size_of(dtype) == 0, name, " is not aligned to its elements");
  return {matrix.data, dtype, rows, columns, rows == 1 ? columns : matrix.stride};
}

View float_view(const char* name, const rl_matrix& matrix, int64_t rows, int64_t columns) {
  return checked_view(name, matrix, float_type(name, matrix.dtype), rows, columns);
}

RouterView checked_tensors(const rl_router* router, int32_t hidden_dtype) {
  RouterView view = checked_gate(router);
  require_within("the hidden size", router->hidden, 1, max_hidden);
  view.weight = float_view("weight", router->weight, router->experts, router->hidden);
  if (router->bias.data != nullptr) view.bias = float_view("bias", router->bias, 1, router->experts);
  view.spec.hidden = router->hidden;
  view.spec.input_dtype = float_type("hidden", hidden_dtype);
  view.spec.weight_dtype = view.weight.dtype;
  view.spec.bias_dtype = view.bias ? view.bias.dtype : view.weight.dtype;
  view.spec.has_bias = static_cast<bool>(view.bias);
  return view;
}

void check_batch_size(int64_t tokens) { require_within("the number of tokens", tokens, 0, max_batch_size); }

Arguments checked_arguments(const rl_router* router, const rl_options* options, const rl_route_call* call,
                            const int32_t* given_ids, bool is_gate_alone) {
  require(call != nullptr, "the call is NULL");
  Arguments arguments{.router = is_gate_alone ? checked_gate(router) : checked_tensors(router, call->hidden.dtype),
                      .tokens = {call->token_ids, call->is_padding, given_ids}};
  const rl_options defaults = RL_DEFAULT_OPTIONS;
  add_rule(arguments.router, *router, options != nullptr ? *options : defaults, given_ids != nullptr);
  const RouterSpec& spec = arguments.router.spec;
  const int64_t tokens = is_gate_alone ? call->logits.rows : call->hidden.rows;
  check_batch_size(tokens);
  if (tokens == 0) return arguments;  // whose buffers may well be NULL

  if (!is_gate_alone) arguments.hidden = float_view("hidden", call->hidden, tokens, spec.hidden);
  if (call->logits.data != nullptr || is_gate_alone)
    arguments.logits = float_view("logits", call->logits, tokens, spec.experts);
  if (arguments.hidden && arguments.logits && call->ids.data == nullptr && call->weights.data == nullptr)
    return arguments;
  arguments.ids = checked_view("ids", call->ids, DType::int32, tokens, spec.rule.top_k);
  arguments.weights = checked_view("weights", call->weights, DType::fp32, tokens, spec.rule.top_k);
  require(!spec.hashed() || call->token_ids != nullptr, "a router with a hash table needs token_ids");
  require(!spec.has_image_bias || call->token_ids != nullptr, "a router with an image_bias needs token_ids");
  require(!spec.has_given_ids || given_ids != nullptr, "has_given_ids is set, but given_ids is NULL");
  return arguments;
}

void check_listed_experts(const Arguments& arguments) {
  const RouterView& router = arguments.router;
  const RouterSpec& spec = router.spec;
  const TokenInputs& tokens = arguments.tokens;
  const auto check_row = [&](const char* name, const int32_t* table, int64_t row) {
    for (int slot = 0; slot < spec.rule.top_k; ++slot) {
      require_within(name, table[row * spec.rule.top_k + slot], 0, spec.experts - 1);
    }
  };
  for (int64_t token = 0; token < arguments.weights.rows; ++token) {
    if (spec.has_given_ids) {
      if (tokens.is_padding == nullptr || tokens.is_padding[token] == 0)
        check_row("a given id, outside the rows of is_padding,", tokens.given_ids, token);
    } else if (spec.hashed() && tokens.token_ids[token] >= 0 && tokens.token_ids[token] < spec.vocabulary) {
      check_row("an expert in the hash table", router.hash_table, tokens.token_ids[token]);
    }
  }
  for (int64_t expert = 0; router.replicas != nullptr && expert < spec.experts; ++expert) {
    require(router.replicas[expert * spec.replicas] >= 0, "expert ", expert,
            " has no replica: each row of replicas must start with an id");
  }
}

}  // namespace routerlab::library
