// One token's gate, done by one warp. Lane l holds experts l, l + 32 and so on; lane s ends with slot s.
#pragma once

#include "kernels/cuda/warp_top_k.cuh"

namespace routerlab::kernels {

// The routing rule, with all that a kernel would have to derive from it worked out on the host.
struct GateRule {
  const float* selection_bias;
  const float* expert_scale;
  const int32_t* hash_table;
  int experts, top_k, vocabulary;
  Scoring scoring;
  GroupScore group_score;
  float epsilon, scale;
  int groups, top_groups, group_size;
  int group_lane_bits;        // 2^this lanes score one group
  uint32_t group_reciprocal;  // expert * this >> 20 is its group
  bool renormalize, ranks_on_logits, whole_softmax;

  explicit GateRule(const RouterView& router)
      : selection_bias(router.selection_bias),
        expert_scale(router.expert_scale),
        hash_table(router.hash_table),
        experts(router.spec.experts),
        top_k(router.spec.rule.top_k),
        vocabulary(router.spec.vocabulary),
        scoring(router.spec.rule.scoring),
        group_score(router.spec.rule.group_score),
        epsilon(static_cast<float>(router.spec.rule.epsilon)),
        scale(static_cast<float>(router.spec.rule.scale)),
        groups(router.spec.rule.groups),
        top_groups(router.spec.rule.top_groups),
        group_size(experts / groups),
        group_lane_bits(0),
        group_reciprocal(((1U << 20) + group_size - 1) / group_size),
        renormalize(router.spec.rule.renormalize),
        ranks_on_logits(router.spec.ranks_on_logits()),
        whole_softmax(score::needs_whole_softmax(router.spec)) {
    while (groups << (group_lane_bits + 1) <= 32) ++group_lane_bits;
  }
};

// The rules that most models use get code of their own: a kernel this short pays for every branch.
enum class GateKind {
  top_logits,        // rank on logits, and score only the chosen
  pointwise_scores,  // sigmoid or sqrtsoftplus, with a selection bias or groups
  general,           // hash tables, and a softmax over all experts
};

inline GateKind gate_kind(const RouterSpec& spec) {
  if (spec.hashed() || score::needs_whole_softmax(spec)) return GateKind::general;
  return spec.ranks_on_logits() ? GateKind::top_logits : GateKind::pointwise_scores;
}

template <int PerLane>
struct GateScratch {
  LaneKeys<PerLane> lane_keys[32];
  float values[32 * PerLane];   // logits or scores, by expert
  uint32_t keys[36 * PerLane];  // at key_place(expert)

  // The gaps put neighbouring groups of 32 into different banks.
  static __device__ __forceinline__ int key_place(int expert) { return expert + expert / 32 * 4; }

  __device__ __forceinline__ void put_score(int expert, float score, float selection_bias) {
    values[expert] = score;
    keys[key_place(expert)] = score::key_of(score + selection_bias);
  }
};

struct Slot {
  int expert;
  float weight;
};

// Adds the first `count` lanes as a tree of neighbours. The other lanes must hold zero.
__device__ __forceinline__ float pairwise_sum(float term, int count) {
#pragma unroll
  for (int step = 1; step < 32; step *= 2) {
    if (step >= count) break;
    term += __shfl_xor_sync(ptx::all_lanes, term, step);
  }
  return term;
}

// Bit g << group_lane_bits tells whether group g is kept.
template <int PerLane>
__device__ __forceinline__ uint32_t kept_groups(const GateRule& rule, const GateScratch<PerLane>& scratch) {
  const int lane = threadIdx.x % 32;
  const int group_lanes = 1 << rule.group_lane_bits;
  const int group = lane >> rule.group_lane_bits;
  const int members = group < rule.groups ? rule.group_size : 0;
  uint32_t largest = score::no_key;
  uint32_t second = score::no_key;
  for (int first = lane & (group_lanes - 1); first < members; first += PerLane * group_lanes) {
#pragma unroll
    for (int i = 0; i < PerLane; ++i) {
      const int member = first + i * group_lanes;
      const uint32_t key = member < members ? scratch.keys[scratch.key_place(group * members + member)] : score::no_key;
      second = max(second, min(largest, key));
      largest = max(largest, key);
    }
  }
#pragma unroll
  for (int step = 1; step < 32; step *= 2) {
    if (step >= group_lanes) break;
    const uint32_t other_largest = __shfl_xor_sync(ptx::all_lanes, largest, step);
    const uint32_t other_second = __shfl_xor_sync(ptx::all_lanes, second, step);
    second = max(max(second, other_second), min(largest, other_largest));
    largest = max(largest, other_largest);
  }
  const uint32_t key = members > 0 ? score::group_key(rule.group_score, largest, second) : score::no_key;
  int rank = 0;
  for (int first = 0; first < rule.groups; first += 8) {
#pragma unroll
    for (int other = first; other < first + 8; ++other) {
      const uint32_t other_key = __shfl_sync(ptx::all_lanes, key, other << rule.group_lane_bits);
      rank += other < rule.groups && other_key > key - (other < group);
    }
  }
  return __ballot_sync(ptx::all_lanes, rank < rule.top_groups);
}

// Chooses by the keys in `scratch`, which the caller has filled and synchronised.
template <int PerLane>
__device__ __forceinline__ int choose_by_scores(const GateRule& rule, GateScratch<PerLane>& scratch) {
  const int lane = threadIdx.x % 32;
  LaneKeys<PerLane> keys;
#pragma unroll
  for (int j = 0; j < PerLane; ++j) {
    keys.key[j] = 32 * j + lane < rule.experts ? scratch.keys[36 * j + lane] : score::no_key;
  }
  if (rule.top_groups < rule.groups) {
    const uint32_t kept = kept_groups(rule, scratch);
#pragma unroll
    for (int j = 0; j < PerLane; ++j) {
      const uint32_t group = (32 * j + lane) * rule.group_reciprocal >> 20;
      if ((kept >> (group << rule.group_lane_bits & 31) & 1) == 0) keys.key[j] = score::no_key;
    }
  }
  return warp_top_k(keys, rule.top_k, scratch.lane_keys);
}

// 16-bit logits tie often. Their keys have spare low bits, so the expert's id goes there and breaks the ties.
template <int PerLane>
__device__ __forceinline__ int choose_by_logits(const GateRule& rule, const float (&logits)[PerLane], bool narrow,
                                                GateScratch<PerLane>& scratch) {
  const int lane = threadIdx.x % 32;
  const uint32_t spare = narrow ? max_experts - 1 : 0;
  LaneKeys<PerLane> keys;
#pragma unroll
  for (int j = 0; j < PerLane; ++j) {
    const int expert = 32 * j + lane;
    keys.key[j] = expert < rule.experts ? (score::key_of(logits[j]) | spare) ^ (expert & spare) : score::no_key;
  }
  return warp_top_k(keys, rule.top_k, scratch.lane_keys);
}

template <int PerLane>
__device__ __forceinline__ void softmax(const GateRule& rule, const float (&logits)[PerLane],
                                        float (&scores)[PerLane]) {
  const int lane = threadIdx.x % 32;
  uint32_t largest = score::no_key;
#pragma unroll
  for (int j = 0; j < PerLane; ++j) {
    if (32 * j + lane < rule.experts) largest = max(largest, score::key_of(logits[j]));
  }
  const float shift = score::value_of(__reduce_max_sync(ptx::all_lanes, largest));
  float sum = 0;
#pragma unroll
  for (int j = 0; j < PerLane; ++j) {
    scores[j] = 32 * j + lane < rule.experts ? score::exp_nonpositive(logits[j] - shift) : 0.0F;
    sum += scores[j];
  }
  const float inverse = 1.0F / pairwise_sum(sum, 32);
#pragma unroll
  for (float& score : scores) score *= inverse;
}

__device__ __forceinline__ Slot weigh(const GateRule& rule, int expert, float score) {
  const bool live = threadIdx.x % 32 < rule.top_k;
  const float expert_scale = rule.expert_scale != nullptr && live ? rule.expert_scale[expert] : 1.0F;
  if (rule.renormalize) {
    const float sum = pairwise_sum(live ? score : 0.0F, rule.top_k);
    // Idle lanes divide 1 by 1, since a zero would send the whole warp down the division's slow path.
    score = score::renormalized(live ? score : 1.0F, live ? sum : 1.0F, rule.epsilon);
  }
  return {expert, score * rule.scale * expert_scale};
}

template <int PerLane>
__device__ __forceinline__ Slot gate_from_scores(const GateRule& rule, GateScratch<PerLane>& scratch) {
  const int expert = choose_by_scores(rule, scratch);
  return weigh(rule, expert, scratch.values[expert]);
}

// `hashed_expert` is this lane's slot of the hash table, if the rule has one.
template <GateKind Kind, int PerLane>
__device__ __forceinline__ Slot gate_from_logits(const GateRule& rule, const float (&logits)[PerLane], bool narrow,
                                                 const float (&selection_bias)[PerLane], int hashed_expert,
                                                 GateScratch<PerLane>& scratch) {
  const int lane = threadIdx.x % 32;
  if constexpr (Kind == GateKind::top_logits) {
#pragma unroll
    for (int j = 0; j < PerLane; ++j) scratch.values[32 * j + lane] = logits[j];
    const int expert = choose_by_logits(rule, logits, narrow, scratch);
    const float z = scratch.values[expert];
    return weigh(rule, expert,
                 rule.scoring == Scoring::softmax ? score::exp_nonpositive(z - __shfl_sync(ptx::all_lanes, z, 0))
                                                  : score::pointwise(rule.scoring, z));
  } else {
    float scores[PerLane];
    if (Kind == GateKind::general && rule.whole_softmax) {
      softmax(rule, logits, scores);
    } else if (rule.scoring == Scoring::sigmoid) {
#pragma unroll
      for (int j = 0; j < PerLane; ++j) scores[j] = score::sigmoid(logits[j]);
    } else {
#pragma unroll
      for (int j = 0; j < PerLane; ++j) scores[j] = score::sqrt_softplus(logits[j]);
    }
#pragma unroll
    for (int j = 0; j < PerLane; ++j) scratch.put_score(32 * j + lane, scores[j], selection_bias[j]);
    __syncwarp();
    if (Kind == GateKind::general && (rule.vocabulary > 0 || rule.ranks_on_logits)) {
      const int expert = rule.vocabulary > 0 ? hashed_expert : choose_by_logits(rule, logits, narrow, scratch);
      return weigh(rule, expert, scratch.values[expert]);
    }
    return gate_from_scores(rule, scratch);
  }
}

}  // namespace routerlab::kernels
