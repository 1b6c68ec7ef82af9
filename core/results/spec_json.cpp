#include "core/results/json.h"

namespace routerlab {
namespace {

template <class Spec, class Visit>
void for_each_member(Spec& spec, Visit visit) {
#define OF_SPEC(name) visit("/" #name, spec.name, is_further);
#define OF_RULE(name) visit("/rule/" #name, spec.rule.name, is_further);
  bool is_further = false;
  NLOHMANN_JSON_PASTE(OF_SPEC, hidden, experts, input_dtype, weight_dtype, bias_dtype, has_bias, has_selection_bias,
                      has_expert_scale, vocabulary)
  NLOHMANN_JSON_PASTE(OF_RULE, top_k, scoring, renormalize, epsilon, scale, groups, top_groups, group_score)
  is_further = true;
  NLOHMANN_JSON_PASTE(OF_SPEC, has_image_bias, replicas, has_given_ids)
  NLOHMANN_JSON_PASTE(OF_RULE, logit_scale, soft_cap, bias_on_logits, group_best, group_quota, shared_experts,
                      zero_experts, sum_floor, mixer_threshold, image_token_first, image_token_last)
#undef OF_SPEC
#undef OF_RULE
}

}  // namespace

void to_json(Json& out, const RouterSpec& spec) {
  std::map<std::string, Json> defaults;
  const RouterSpec plain;
  for_each_member(plain, [&](const char* path, const auto& value, bool /*is_further*/) { defaults[path] = value; });
  for_each_member(spec, [&](const char* path, const auto& value, bool is_further) {
    if (!is_further || defaults[path] != Json(value)) out[Json::json_pointer(path)] = value;
  });
}

void from_json(const Json& in, RouterSpec& spec) {
  spec = {};
  for_each_member(spec, [&](const char* path, auto& value, bool /*is_further*/) {
    value = in.value(Json::json_pointer(path), value);
  });
}

}  // namespace routerlab
