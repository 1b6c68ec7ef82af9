// The gate in plain loops. Its sums follow the GPU's warp, so that the bits agree.
#include <algorithm>
#include <array>
#include <numeric>

#include "kernels/route/cpu/cpu_kernels.h"
#include "kernels/route/order/score_math.h"

namespace routerlab::kernels {
namespace {

constexpr int warp_lanes = 32;
using Warp = std::array<float, warp_lanes>;

float pairwise_sum(Warp terms) {
  for (int step = 1; step < warp_lanes; step *= 2) {
    for (int lane = 0; lane < warp_lanes; lane += 2 * step) terms[lane] += terms[lane + step];
  }
  return terms[0];
}

// The `count` largest keys, largest first; a tie goes to the lower index.
void largest_keys(const uint32_t* keys, int size, int count, int* indices) {
  std::array<int, max_experts> order;  // NOLINT(cppcoreguidelines-pro-type-member-init)
  std::iota(order.begin(), order.begin() + size, 0);
  std::partial_sort(order.begin(), order.begin() + count, order.begin() + size,
                    [keys](int a, int b) { return keys[a] != keys[b] ? keys[a] > keys[b] : a < b; });
  std::copy_n(order.begin(), count, indices);
}

class TokenGate {
 public:
  explicit TokenGate(const RouterView& router)
      : router_(router), spec_(router.spec), logits_(spec_.experts), scores_(spec_.experts), keys_(spec_.experts) {}

  void route(const View& logits, int64_t token, const int32_t* hashed_ids, int32_t* ids, float* weights) {
    read_row(logits, token, logits_.data());
    const bool all_scored = !spec_.ranks_on_logits() || score::needs_whole_softmax(spec_);
    if (all_scored) score_all();
    if (hashed_ids != nullptr) {
      std::copy_n(hashed_ids, spec_.rule.top_k, ids);
    } else {
      choose(ids);
    }
    Warp chosen{};
    for (int slot = 0; slot < spec_.rule.top_k; ++slot) {
      const float z = logits_[ids[slot]];
      chosen[slot] = all_scored                               ? scores_[ids[slot]]
                     : spec_.rule.scoring == Scoring::softmax ? score::exp_nonpositive(z - logits_[ids[0]])
                                                              : score::pointwise(spec_.rule.scoring, z);
    }
    weigh(chosen, ids, weights);
  }

 private:
  void score_all() {
    if (spec_.rule.scoring != Scoring::softmax) {
      for (int e = 0; e < spec_.experts; ++e) scores_[e] = score::pointwise(spec_.rule.scoring, logits_[e]);
      return;
    }
    uint32_t largest = score::no_key;
    for (const float z : logits_) largest = std::max(largest, score::key_of(z));
    Warp sums{};
    for (int e = 0; e < spec_.experts; ++e) {
      scores_[e] = score::exp_nonpositive(logits_[e] - score::value_of(largest));
      sums[e % warp_lanes] += scores_[e];
    }
    const float inverse = 1.0F / pairwise_sum(sums);
    for (float& value : scores_) value *= inverse;
  }

  void choose(int32_t* ids) {
    for (int e = 0; e < spec_.experts; ++e) {
      const float bias = router_.selection_bias != nullptr ? router_.selection_bias[e] : 0.0F;
      keys_[e] = score::key_of(spec_.ranks_on_logits() ? logits_[e] : scores_[e] + bias);
    }
    if (spec_.rule.drops_groups()) drop_groups();
    largest_keys(keys_.data(), spec_.experts, spec_.rule.top_k, ids);
  }

  void drop_groups() {
    const RoutingRule& rule = spec_.rule;
    const int64_t size = spec_.experts / rule.groups;
    std::vector<uint32_t> group_keys(rule.groups);
    for (int group = 0; group < rule.groups; ++group) {
      uint32_t largest = score::no_key;
      uint32_t second = score::no_key;
      for (int64_t expert = group * size; expert < (group + 1) * size; ++expert) {
        second = std::max(second, std::min(largest, keys_[expert]));
        largest = std::max(largest, keys_[expert]);
      }
      group_keys[group] = score::group_key(rule.group_score, largest, second);
    }
    std::vector<int> ranked(rule.groups);
    largest_keys(group_keys.data(), rule.groups, rule.groups, ranked.data());
    for (int rank = rule.top_groups; rank < rule.groups; ++rank) {
      std::fill_n(keys_.begin() + ranked[rank] * size, size, score::no_key);
    }
  }

  void weigh(const Warp& chosen, const int32_t* ids, float* weights) const {
    const RoutingRule& rule = spec_.rule;
    const float sum = pairwise_sum(chosen);
    for (int slot = 0; slot < rule.top_k; ++slot) {
      float weight = chosen[slot];
      if (rule.renormalize) weight = score::renormalized(weight, sum, static_cast<float>(rule.epsilon));
      weight *= static_cast<float>(rule.scale);
      weights[slot] = router_.expert_scale != nullptr ? weight * router_.expert_scale[ids[slot]] : weight;
    }
  }

  const RouterView& router_;
  const RouterSpec& spec_;
  std::vector<float> logits_;
  std::vector<float> scores_;
  std::vector<uint32_t> keys_;
};

// Null unless the table has a row for the word, and each of that row's entries is an expert.
const int32_t* hashed_experts(const RouterView& router, int64_t word) {
  const RouterSpec& spec = router.spec;
  if (word < 0 || word >= spec.vocabulary) return nullptr;
  const int32_t* row = router.hash_table + word * spec.rule.top_k;
  return std::all_of(row, row + spec.rule.top_k, [&](int32_t id) { return id >= 0 && id < spec.experts; }) ? row
                                                                                                           : nullptr;
}

}  // namespace

void cpu_gate(const RouterView& router, const View& logits, const TokenInputs& tokens, const View& ids,
              const View& weights) {
  const RouterSpec& spec = router.spec;
  const int64_t top_k = spec.rule.top_k;
#pragma omp parallel if (logits.rows * spec.experts > (1 << 15))
  {
    TokenGate gate(router);
    // A static schedule needs no shared counter, which small batches would pay for.
#pragma omp for schedule(static)
    for (int64_t token = 0; token < logits.rows; ++token) {
      const int32_t* hashed_ids = spec.hashed() ? hashed_experts(router, tokens.token_ids[token]) : nullptr;
      if ((spec.hashed() && hashed_ids == nullptr) || (tokens.is_padding != nullptr && tokens.is_padding[token] != 0)) {
        std::fill_n(ids.row<int32_t>(token), top_k, no_expert);
        std::fill_n(weights.row<float>(token), top_k, 0.0F);
      } else {
        gate.route(logits, token, hashed_ids, ids.row<int32_t>(token), weights.row<float>(token));
      }
    }
  }
}

}  // namespace routerlab::kernels
