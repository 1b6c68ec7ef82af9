// The library does without fmt, and so without core's validate(): it needs nothing but CUDA and OpenMP.
#include "library/arguments.h"

#include <algorithm>
#include <sstream>
#include <stdexcept>

namespace routerlab::library {
namespace {

template <class... Pieces>
void require(bool holds, Pieces... message) {
  if (holds) return;
  std::ostringstream text;
  (text << ... << message);
  throw std::invalid_argument(text.str());
}

void require_within(const char* name, int64_t value, int64_t least, int64_t most) {
  require(value >= least && value <= most, name, " is ", value, ": it must be from ", least, " to ", most);
}

DType float_type(const char* name, int32_t dtype) {
  require(is_float(static_cast<DType>(dtype)), name, " must be bf16, fp16 or fp32");
  return static_cast<DType>(dtype);
}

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

RoutingRule checked_rule(const rl_router& router) {
  require_within("top_k", router.top_k, 1, std::min(max_top_k, router.experts));
  require_within("scoring", router.scoring, RL_SOFTMAX, RL_SQRTSOFTPLUS);
  require_within("group_score", router.group_score, RL_GROUP_TOP2SUM, RL_GROUP_MAX);
  require(std::isfinite(static_cast<float>(router.scale)), "scale must be finite");
  require(std::isfinite(static_cast<float>(router.epsilon)) && router.epsilon >= 0,
          "epsilon must be finite and not negative");
  require(router.groups >= 1 && router.experts % router.groups == 0, "groups is ", router.groups,
          ": it must be a divisor of the ", router.experts, " experts, or 1 for none");
  require_within("top_groups", router.top_groups, 1, router.groups);
  const int group_size = router.experts / router.groups;
  require(router.top_k <= router.top_groups * group_size, "the kept groups hold ", router.top_groups * group_size,
          " experts: lower top_k or raise top_groups");
  require(router.top_groups == router.groups || router.group_score == RL_GROUP_MAX || group_size >= 2,
          "top2sum needs two experts in a group: use max, or fewer groups");
  return {.top_k = router.top_k,
          .scoring = static_cast<Scoring>(router.scoring),
          .renormalize = router.renormalize != 0,
          .epsilon = router.epsilon,
          .scale = router.scale,
          .groups = router.groups,
          .top_groups = router.top_groups,
          .group_score = static_cast<GroupScore>(router.group_score)};
}

}  // namespace

RouterView checked_router(const rl_router* router, int32_t hidden_dtype) {
  require(router != nullptr, "the router is NULL");
  require_within("the hidden size", router->hidden, 1, max_hidden);
  require_within("the number of experts", router->experts, 1, max_experts);
  require(router->vocabulary >= 0 && (router->vocabulary > 0) == (router->hash_table != nullptr),
          "give both a hash table and its vocabulary, or neither");
  const View weight = float_view("weight", router->weight, router->experts, router->hidden);
  const View bias = router->bias.data != nullptr ? float_view("bias", router->bias, 1, router->experts) : View{};
  const RouterSpec spec{.hidden = router->hidden,
                        .experts = router->experts,
                        .rule = checked_rule(*router),
                        .input_dtype = float_type("hidden", hidden_dtype),
                        .weight_dtype = weight.dtype,
                        .bias_dtype = bias ? bias.dtype : weight.dtype,
                        .has_bias = static_cast<bool>(bias),
                        .has_selection_bias = router->selection_bias != nullptr,
                        .has_expert_scale = router->expert_scale != nullptr,
                        .vocabulary = router->vocabulary};
  return {spec, weight, bias, router->selection_bias, router->expert_scale, router->hash_table};
}

void check_batch_size(int64_t tokens) { require_within("the number of tokens", tokens, 0, max_batch_size); }

Arguments checked_arguments(const rl_router* router, const rl_route_call* call) {
  require(call != nullptr, "the call is NULL");
  Arguments arguments{.router = checked_router(router, call->hidden.dtype),
                      .tokens = {call->token_ids, call->is_padding}};
  const RouterSpec& spec = arguments.router.spec;
  const int64_t tokens = call->hidden.rows;
  check_batch_size(tokens);
  if (tokens == 0) return arguments;  // whose buffers may well be NULL

  arguments.hidden = float_view("hidden", call->hidden, tokens, spec.hidden);
  if (call->logits.data != nullptr) arguments.logits = float_view("logits", call->logits, tokens, spec.experts);
  if (arguments.logits && call->ids.data == nullptr && call->weights.data == nullptr) return arguments;
  arguments.ids = checked_view("ids", call->ids, DType::int32, tokens, spec.rule.top_k);
  arguments.weights = checked_view("weights", call->weights, DType::fp32, tokens, spec.rule.top_k);
  require(!spec.hashed() || call->token_ids != nullptr, "a router with a hash table needs token_ids");
  return arguments;
}

void check_hashed_experts(const Arguments& arguments) {
  const RouterSpec& spec = arguments.router.spec;
  if (!spec.hashed()) return;
  for (int64_t token = 0; token < arguments.ids.rows; ++token) {
    const int64_t word = arguments.tokens.token_ids[token];
    if (word < 0 || word >= spec.vocabulary) continue;
    for (int slot = 0; slot < spec.rule.top_k; ++slot) {
      require_within("an expert in the hash table", arguments.router.hash_table[word * spec.rule.top_k + slot], 0,
                     spec.experts - 1);
    }
  }
}

}  // namespace routerlab::library
