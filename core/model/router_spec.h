// What a router is, apart from its numbers: shape, types and routing rule (docs/routing.md).
#pragma once

#include "core/tensor/view.h"

namespace routerlab {

constexpr int max_hidden = 65536;
constexpr int max_experts = 1024;
constexpr int max_top_k = 32;
constexpr int max_batch_size = 1 << 20;
constexpr int32_t no_expert = -1;

// The values of both enums are part of the C interface.
enum class Scoring : int32_t { softmax = 0, sigmoid = 1, sqrtsoftplus = 2 };
enum class GroupScore : int32_t { top2sum = 0, max = 1 };

struct RoutingRule {
  int top_k = 1;
  Scoring scoring = Scoring::softmax;
  bool renormalize = true;
  double epsilon = 0;
  double scale = 1;
  int groups = 1;
  int top_groups = 1;
  GroupScore group_score = GroupScore::top2sum;

  // The further options, which few models use.
  double logit_scale = 1;
  double soft_cap = 0;
  bool bias_on_logits = false;
  int group_best = 0;      // how many of a group's values its score adds up; 0 for what group_score says
  int group_quota = 0;     // the most experts from one group; 0 for any number
  int shared_experts = 0;  // the last of the E. They are always chosen, and fill the last of the k slots
  int zero_experts = 0;    // the last of the E. They are routed like any other, and compute nothing
  double sum_floor = 0;
  double mixer_threshold = 0;
  int32_t image_token_first = 0;  // tokens with these ids take the image bias
  int32_t image_token_last = -1;

  ROUTERLAB_HOST_DEVICE bool drops_groups() const { return top_groups < groups; }
  bool operator==(const RoutingRule&) const = default;
};

struct RouterSpec {
  int hidden = 0;  // 0 when only logits are known
  int experts = 0;
  RoutingRule rule;
  DType input_dtype = DType::bf16;
  DType weight_dtype = DType::bf16;
  DType bias_dtype = DType::bf16;
  bool has_bias = false;
  bool has_selection_bias = false;
  bool has_expert_scale = false;
  int vocabulary = 0;  // rows of the hash table; 0 without one
  bool has_image_bias = false;
  int replicas = 0;  // columns of their table; 0 without one
  bool has_given_ids = false;

  // Whether it needs any further option. A kernel that does not know those must decline it.
  bool is_extended() const {
    const RoutingRule plain{rule.top_k, rule.scoring, rule.renormalize, rule.epsilon,
                            rule.scale, rule.groups,  rule.top_groups,  rule.group_score};
    return !(rule == plain) || has_image_bias || replicas > 0 || has_given_ids;
  }

  // Scores can tie or underflow where logits do not, so logits rank the experts whenever they can.
  ROUTERLAB_HOST_DEVICE bool ranks_on_logits() const { return !has_selection_bias && !rule.drops_groups(); }
  ROUTERLAB_HOST_DEVICE bool hashed() const { return vocabulary > 0; }
  bool operator==(const RouterSpec&) const = default;
};

// A router's numbers where a kernel can read them. Under PDL they are loaded early: see docs/library.md.
struct RouterView {
  RouterSpec spec;
  View weight;                            // [E, H]
  View bias;                              // [1, E]
  const float* selection_bias = nullptr;  // [E]
  const float* expert_scale = nullptr;    // [E]
  const int32_t* hash_table = nullptr;    // [vocabulary, k]
  const float* image_bias = nullptr;      // [E]
  const int32_t* replicas = nullptr;      // [E, spec.replicas], padded with -1
  bool may_change = false;                // the kernels ahead may still write these, so they are only prefetched early
};

// What else is known of each token in a batch. Any member may be null.
struct TokenInputs {
  const int32_t* token_ids = nullptr;
  const uint8_t* is_padding = nullptr;
  const int32_t* given_ids = nullptr;  // [M, k], dense
};

}  // namespace routerlab
