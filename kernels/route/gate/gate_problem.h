// What a kernel needs to turn a token's logits into ids and weights, with all that it could derive worked out here.
#pragma once

#include <algorithm>

#include "kernels/route/gate/gate.h"
#include "kernels/route/order/score_math.h"

namespace routerlab::kernels {

enum class GateKind {
  top_logits,    // rank on logits, and score only the chosen
  scores,        // sigmoid or sqrtsoftplus, with a selection bias or groups
  eight_groups,  // sigmoid, keeping 4 of 8 groups of 32
  general,       // any rule, hash tables and a softmax over all experts among them
};

inline GateKind gate_kind(const RouterSpec& spec) {
  const RoutingRule& rule = spec.rule;
  if (spec.hashed() || score::needs_whole_softmax(spec)) return GateKind::general;
  if (spec.ranks_on_logits()) return GateKind::top_logits;
  const bool eight_groups = spec.experts == 256 && rule.groups == 8 && rule.top_groups == 4;
  return eight_groups && rule.scoring == Scoring::sigmoid ? GateKind::eight_groups : GateKind::scores;
}

inline bool gate_takes(const RouterSpec& spec, const TokenInputs& tokens, const View& ids, const View& weights) {
  const RoutingRule& rule = spec.rule;
  const int ranked = spec.experts - rule.shared_experts;
  if (rule.top_groups < 1 || rule.top_groups > rule.groups || ranked % rule.groups != 0) return false;
  const int group_size = ranked / rule.groups;
  const int candidates = std::min(group_size, rule.group_quota > 0 ? rule.group_quota : group_size) * rule.top_groups;
  const bool has_inputs = (tokens.token_ids != nullptr || !(spec.hashed() || spec.has_image_bias)) &&
                          (tokens.given_ids != nullptr) == spec.has_given_ids;
  return spec.experts <= max_experts && rule.shared_experts >= 0 && rule.top_k > rule.shared_experts &&
         rule.top_k <= std::min(max_top_k, candidates + rule.shared_experts) && ids.rows <= max_batch_size &&
         ids.dtype == DType::int32 && weights.dtype == DType::fp32 && (has_inputs || ids.rows == 0);
}

// A GateProblem cannot state these rules. The quick gates give each group a lane.
inline bool needs_full_gate(RouterSpec spec) {
  spec.rule.zero_experts = 0;  // which are routed like any other
  return spec.is_extended() || (spec.rule.drops_groups() && spec.rule.groups > 32);
}

// For gate(), which has checked the arguments and has at least one token.
cudaError_t launch_full_gate(const RouterView& router, const View& logits, const TokenInputs& tokens, const View& ids,
                             const View& weights, const LaunchOptions& options);

struct GateProblem {
  int32_t* ids;  // null when logits are all that is wanted
  float* weights;
  int64_t ids_stride, weights_stride;
  const int32_t* token_ids;
  const uint8_t* is_padding;
  const float* selection_bias;
  const float* expert_scale;
  const int32_t* hash_table;
  GateKind kind;
  int experts, top_k, vocabulary;
  // 16-bit logits tie often. Their keys have spare low bits, so the expert's id goes there and breaks the ties.
  uint32_t spare_key_bits;
  Scoring scoring;
  GroupScore group_score;
  float epsilon, scale;
  int groups, top_groups, group_size;
  int group_lane_bits = 0;    // 2^this lanes score one group
  uint32_t group_reciprocal;  // expert * this >> 20 is its group
  bool renormalize, ranks_on_logits, whole_softmax, router_may_change;
  // Renormalised, with no scale for each expert, and no groups unless the kind is eight_groups. The scores are softmax
  // if logits rank the experts, else sigmoid.
  bool usual;
  bool discards_logits = false;

  GateProblem(const RouterView& router, DType logits_dtype, const TokenInputs& inputs, const View& ids_out,
              const View& weights_out)
      : ids(ids_out.row<int32_t>(0)),
        weights(weights_out.row<float>(0)),
        ids_stride(ids_out.stride),
        weights_stride(weights_out.stride),
        token_ids(inputs.token_ids),
        is_padding(inputs.is_padding),
        selection_bias(router.selection_bias),
        expert_scale(router.expert_scale),
        hash_table(router.hash_table),
        kind(gate_kind(router.spec)),
        experts(router.spec.experts),
        top_k(router.spec.rule.top_k),
        vocabulary(router.spec.vocabulary),
        spare_key_bits(logits_dtype == DType::fp32 ? 0 : max_experts - 1),
        scoring(router.spec.rule.scoring),
        group_score(router.spec.rule.group_score),
        epsilon(static_cast<float>(router.spec.rule.epsilon)),
        scale(static_cast<float>(router.spec.rule.scale)),
        groups(router.spec.rule.groups),
        top_groups(router.spec.rule.top_groups),
        group_size(experts / groups),
        group_reciprocal(((1U << 20) + group_size - 1) / group_size),
        renormalize(router.spec.rule.renormalize),
        ranks_on_logits(router.spec.ranks_on_logits()),
        whole_softmax(score::needs_whole_softmax(router.spec)),
        router_may_change(router.may_change),
        usual(renormalize && expert_scale == nullptr && (top_groups == groups || kind == GateKind::eight_groups) &&
              scoring == (ranks_on_logits ? Scoring::softmax : Scoring::sigmoid)) {
    while (groups << (group_lane_bits + 1) <= 32) ++group_lane_bits;
  }
};

}  // namespace routerlab::kernels
