// The whole formula of docs/routing.md for one token, in one source for the CPU and the GPU, so that their bits agree.
// Its sums are those of the quick gates.
#pragma once

#include "kernels/route/order/score_math.h"

namespace routerlab::kernels {

struct FullGateMemory {
  float values[max_experts];  // the logits z when a token starts; then y, and then the scores if all are needed
  uint32_t keys[max_experts];
  uint32_t group_keys[max_experts];
  int32_t experts[max_top_k];
  float weights[max_top_k];
};

// 32 lanes run this together and take every branch alike. `Lanes` shares out the indices below a count:
//   each(count, work)           calls work(i) for each. Only it and fill write memory
//   fill(array, count, value)   sets array[i] to value(i), which may read array[i] but no other entry
//   largest(count, key)         the largest key(i), or 0
//   first_largest(keys, count)  where the largest is. A tie goes to the lower index
//   sum(count, term)            lane l adds term(l), term(l + 32) and so on; lanes then add as a tree of neighbours
template <class Lanes>
class FullGate {
 public:
  ROUTERLAB_HOST_DEVICE FullGate(const RouterView& router, FullGateMemory& memory)
      : router_(router), spec_(router.spec), rule_(router.spec.rule), memory_(memory) {}

  ROUTERLAB_HOST_DEVICE void route(const TokenInputs& tokens, int64_t token, int32_t* ids, float* weights) const {
    const bool padding = tokens.is_padding != nullptr && tokens.is_padding[token] != 0;
    const bool routed = !padding && choose_and_weigh(tokens, token) &&
                        !any_slot([&](int slot) { return physical_id(memory_.experts[slot]) < 0; });
    Lanes::each(rule_.top_k, [&](int slot) {
      ids[slot] = routed ? physical_id(memory_.experts[slot]) : no_expert;
      weights[slot] = routed ? memory_.weights[slot] : 0.0F;
    });
  }

 private:
  // False if the token's list of experts is missing, or holds anything else.
  ROUTERLAB_HOST_DEVICE bool choose_and_weigh(const TokenInputs& tokens, int64_t token) const {
    const bool reads_word = spec_.hashed() || router_.image_bias != nullptr;
    const int64_t word = reads_word ? tokens.token_ids[token] : 0;
    const bool image =
        router_.image_bias != nullptr && word >= rule_.image_token_first && word <= rule_.image_token_last;
    const int32_t* listed = tokens.given_ids != nullptr ? tokens.given_ids + token * rule_.top_k : nullptr;
    if (listed == nullptr && spec_.hashed() && !image) {
      if (word < 0 || word >= spec_.vocabulary) return false;
      listed = router_.hash_table + word * rule_.top_k;
    }
    if (listed != nullptr) {
      Lanes::each(rule_.top_k, [&](int slot) { memory_.experts[slot] = listed[slot]; });
      if (any_slot([&](int slot) { return memory_.experts[slot] < 0 || memory_.experts[slot] >= spec_.experts; }))
        return false;
    }

    // Given ids take no part in these decisions, so a replay of a token's own ids gives its own weights.
    const float* const bias = image ? router_.image_bias : router_.selection_bias;
    const bool ranks_on_z = bias == nullptr && !rule_.drops_groups();
    const bool ranks_on_scores = !ranks_on_z && !rule_.bias_on_logits;
    const bool denominator_cancels = rule_.renormalize && rule_.epsilon == 0 && rule_.sum_floor == 0 && !spec_.hashed();
    const bool all_scored = ranks_on_scores || (rule_.scoring == Scoring::softmax && !denominator_cancels && !mixes());

    // A capped y can tie where z does not.
    if (ranks_on_z) rank_values(nullptr);
    scale_and_cap();
    if (!ranks_on_z && !ranks_on_scores) rank_values(bias);
    if (all_scored) score_all();
    if (ranks_on_scores) rank_values(bias);
    if (listed == nullptr) choose();
    if (!mixes()) score_chosen(all_scored);
    weigh();
    return true;
  }

  template <class Change>
  ROUTERLAB_HOST_DEVICE void change_values(Change change) const {
    Lanes::fill(memory_.values, spec_.experts, [&](int e) { return change(memory_.values[e]); });
  }

  ROUTERLAB_HOST_DEVICE void scale_and_cap() const {
    const auto scale = static_cast<float>(rule_.logit_scale);
    const auto cap = static_cast<float>(rule_.soft_cap);
    if (scale != 1) change_values([&](float z) { return z * scale; });
    if (cap > 0) change_values([&](float y) { return score::capped(y, cap); });
  }

  ROUTERLAB_HOST_DEVICE void score_all() const {
    const float* const values = memory_.values;
    const int count = spec_.experts;
    if (rule_.scoring == Scoring::sigmoid) return change_values([](float y) { return score::sigmoid(y); });
    if (rule_.scoring == Scoring::sqrtsoftplus) return change_values([](float y) { return score::sqrt_softplus(y); });
    const float shift = score::value_of(Lanes::largest(count, [&](int e) { return score::key_of(values[e]); }));
    change_values([&](float y) { return score::exp_nonpositive(y - shift); });
    const float inverse = 1.0F / Lanes::sum(count, [&](int e) { return values[e]; });
    change_values([&](float term) { return term * inverse; });
  }

  ROUTERLAB_HOST_DEVICE void rank_values(const float* bias) const {
    Lanes::fill(memory_.keys, ranked_experts(),
                [&](int e) { return score::key_of(memory_.values[e] + (bias != nullptr ? bias[e] : 0.0F)); });
  }

  // An expert that can no longer be chosen has no key.
  ROUTERLAB_HOST_DEVICE void choose() const {
    if (rule_.drops_groups()) drop_groups();
    const int ranked_slots = rule_.top_k - rule_.shared_experts;
    for (int slot = 0; slot < ranked_slots; ++slot) {
      const int expert = Lanes::first_largest(memory_.keys, ranked_experts());
      const float weight = mixes() ? mixer_weight(expert) : 0.0F;
      Lanes::each(1, [&](int) {
        memory_.experts[slot] = expert;
        memory_.weights[slot] = weight;
        memory_.keys[expert] = score::no_key;
      });
      if (rule_.group_quota > 0) close_group_if_full(expert, slot + 1);
    }
    Lanes::each(rule_.shared_experts, [&](int i) { memory_.experts[ranked_slots + i] = ranked_experts() + i; });
  }

  ROUTERLAB_HOST_DEVICE void drop_groups() const {
    constexpr uint32_t kept = score::no_key;
    Lanes::each(rule_.groups, [&](int group) { memory_.group_keys[group] = group_key(group); });
    for (int rank = 0; rank < rule_.top_groups; ++rank) {
      const int best = Lanes::first_largest(memory_.group_keys, rule_.groups);
      Lanes::each(1, [&](int) { memory_.group_keys[best] = kept; });
    }
    const int size = group_size();
    Lanes::fill(memory_.keys, ranked_experts(),
                [&](int e) { return memory_.group_keys[e / size] == kept ? memory_.keys[e] : score::no_key; });
  }

  // By one lane. It adds the group's best values, largest first.
  ROUTERLAB_HOST_DEVICE uint32_t group_key(int group) const {
    const int size = group_size();
    const uint32_t* const keys = &memory_.keys[static_cast<ptrdiff_t>(group) * size];
    int wanted = rule_.group_best > 0 ? rule_.group_best : rule_.group_score == GroupScore::max ? 1 : 2;
    wanted = wanted < size ? wanted : size;
    float sum = 0;
    for (uint32_t above = ~0U; wanted > 0;) {
      uint32_t next = score::no_key;
      for (int i = 0; i < size; ++i) {
        const uint32_t key = keys[i] < above ? keys[i] : score::no_key;
        next = key > next ? key : next;
      }
      int copies = 0;
      for (int i = 0; i < size; ++i) copies += keys[i] == next ? 1 : 0;
      for (; copies > 0 && wanted > 0; --copies, --wanted) sum += score::value_of(next);
      above = next;
    }
    return score::key_of(sum);
  }

  ROUTERLAB_HOST_DEVICE void close_group_if_full(int expert, int filled_slots) const {
    const int size = group_size();
    const int first = expert / size * size;
    const float taken = Lanes::sum(filled_slots, [&](int slot) {
      return memory_.experts[slot] >= first && memory_.experts[slot] < first + size ? 1.0F : 0.0F;
    });
    if (taken >= static_cast<float>(rule_.group_quota))
      Lanes::each(size, [&](int i) { memory_.keys[first + i] = score::no_key; });
  }

  // The best expert's share of a softmax over those that are left and close to it.
  ROUTERLAB_HOST_DEVICE float mixer_weight(int best) const {
    const auto threshold = static_cast<float>(rule_.mixer_threshold);
    const float top = memory_.values[best];
    return 1.0F / Lanes::sum(ranked_experts(), [&](int e) {
             const float y = memory_.values[e];
             const bool far = (top - y) / (fabsf(y) > top ? fabsf(y) : top) > threshold;
             return memory_.keys[e] == score::no_key || far ? 0.0F : score::exp_nonpositive(y - top);
           });
  }

  ROUTERLAB_HOST_DEVICE void score_chosen(bool all_scored) const {
    const auto value = [&](int slot) { return memory_.values[memory_.experts[slot]]; };
    const float shift =
        score::value_of(Lanes::largest(rule_.top_k, [&](int slot) { return score::key_of(value(slot)); }));
    Lanes::each(rule_.top_k, [&](int slot) {
      memory_.weights[slot] = all_scored                          ? value(slot)
                              : rule_.scoring == Scoring::softmax ? score::exp_nonpositive(value(slot) - shift)
                                                                  : score::pointwise(rule_.scoring, value(slot));
    });
  }

  ROUTERLAB_HOST_DEVICE void weigh() const {
    const auto floor = static_cast<float>(rule_.sum_floor);
    const float sum =
        Lanes::sum(rule_.top_k, [&](int slot) { return memory_.weights[slot]; }) + static_cast<float>(rule_.epsilon);
    Lanes::each(rule_.top_k, [&](int slot) {
      float weight = memory_.weights[slot];
      if (rule_.renormalize) weight = score::renormalized(weight, sum < floor ? floor : sum, 0.0F);
      weight *= static_cast<float>(rule_.scale);
      if (router_.expert_scale != nullptr) weight *= router_.expert_scale[memory_.experts[slot]];
      memory_.weights[slot] = weight;
    });
  }

  template <class Test>
  ROUTERLAB_HOST_DEVICE bool any_slot(Test test) const {
    return Lanes::largest(rule_.top_k, [&](int slot) { return test(slot) ? 1U : 0U; }) != 0;
  }

  // Always the first replica, so that a token's bits do not depend on its row.
  ROUTERLAB_HOST_DEVICE int32_t physical_id(int32_t expert) const {
    return router_.replicas != nullptr ? router_.replicas[int64_t{expert} * spec_.replicas] : expert;
  }

  ROUTERLAB_HOST_DEVICE bool mixes() const { return rule_.mixer_threshold > 0; }
  ROUTERLAB_HOST_DEVICE int ranked_experts() const { return spec_.experts - rule_.shared_experts; }
  ROUTERLAB_HOST_DEVICE int group_size() const { return ranked_experts() / rule_.groups; }

  const RouterView& router_;
  const RouterSpec& spec_;
  const RoutingRule& rule_;
  FullGateMemory& memory_;
};

}  // namespace routerlab::kernels
