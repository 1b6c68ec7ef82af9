// One token's gate, in shared memory. Any threads stage its logits; then one warp chooses and weighs the experts.
#pragma once

#include <type_traits>

#include "kernels/route/gate/gate_shape.cuh"
#include "kernels/route/gate/top_eight.cuh"

namespace routerlab::kernels {

// Where a token's slots go. Nothing here depends on the logits, so it is out of the way before they come.
class SlotWriter {
 public:
  __device__ __forceinline__ SlotWriter(const GateProblem& gate, int token)
      : id_(ptx::computed_now(gate.ids + token * gate.ids_stride)),
        weight_(ptx::computed_now(gate.weights + token * gate.weights_stride)) {}

  __device__ __forceinline__ void skip(const GateProblem& gate, uint32_t tokens) {
    id_ += tokens * gate.ids_stride;
    weight_ += tokens * gate.weights_stride;
    unrouted_ = 0;
  }

  // By a whole warp, after the PDL wait.
  template <GateKind Kind>
  __device__ __forceinline__ void read_token(const GateProblem& gate, int token) {
    if (gate.is_padding != nullptr) unrouted_ = gate.is_padding[token];
    if (Kind == GateKind::general && gate.vocabulary > 0) {
      const int64_t word = gate.token_ids[token];
      const int slot = threadIdx.x % 32;
      if (word < 0 || word >= gate.vocabulary) {
        unrouted_ = 1;
      } else if (slot < gate.top_k) {
        hashed_expert_ = gate.hash_table[word * gate.top_k + slot];
      }
      if (__any_sync(ptx::all_lanes, hashed_expert_ < 0 || hashed_expert_ >= gate.experts)) {
        unrouted_ = 1;
        hashed_expert_ = 0;
      }
    }
  }

  __device__ __forceinline__ int hashed_expert() const { return hashed_expert_; }

  __device__ __forceinline__ int id_of(int expert) const { return unrouted_ != 0 ? no_expert : expert; }

  __device__ __forceinline__ void write(uint32_t slot, int expert, float weight) const {
    ptx::store(id_ + slot, id_of(expert));
    ptx::store(weight_ + slot, unrouted_ != 0 ? 0.0F : weight);
  }

 private:
  int32_t* id_;
  float* weight_;
  uint32_t unrouted_ = 0;
  int hashed_expert_ = 0;
};

// Adds the first `count` lanes as a tree of neighbours. The other lanes must hold zero.
__device__ __forceinline__ float pairwise_sum(float term, int count) {
  const auto add_lane = [&](int distance) { term += __shfl_xor_sync(ptx::all_lanes, term, distance); };
  add_lane(1);
  add_lane(2);
  if (count > 4) {
    add_lane(4);
    if (count > 8) {
      add_lane(8);
      add_lane(16);
    }
  }
  return term;
}

__device__ __forceinline__ float expert_scale_of(const GateProblem& gate, int expert) {
  const bool has = gate.expert_scale != nullptr && threadIdx.x % 32 < gate.top_k && expert < gate.experts;
  return has ? gate.expert_scale[expert] : 1.0F;
}

// Where logits rank the experts. A softmax's denominator cancels.
__device__ __forceinline__ float score_of_chosen(const GateProblem& gate, float logit, float largest_logit) {
  return gate.scoring == Scoring::softmax ? score::exp_nonpositive(logit - largest_logit)
                                          : score::pointwise(gate.scoring, logit);
}

// By a whole warp, whose first k lanes bring the chosen scores in order.
__device__ __forceinline__ float final_weight(const GateProblem& gate, float weight, float expert_scale) {
  const bool has_slot = threadIdx.x % 32 < gate.top_k;
  if (gate.renormalize) {
    const float sum = pairwise_sum(has_slot ? weight : 0.0F, gate.top_k);
    // Idle lanes divide 1 by 1, since a zero would send the whole warp down the division's slow path.
    weight = score::renormalized(has_slot ? weight : 1.0F, has_slot ? sum : 1.0F, gate.epsilon);
  }
  return weight * gate.scale * expert_scale;
}

template <class Shape>
class RowGate {
  static constexpr GateKind kind = Shape::kind;
  static constexpr int chunks = Shape::chunks;

 public:
  // One that is read Early, before the PDL wait, goes past the L1.
  template <bool Early = false>
  static __device__ __forceinline__ float selection_bias(const GateProblem& gate, int expert) {
    const bool has = kind != GateKind::top_logits && gate.selection_bias != nullptr && expert < gate.experts;
    if (!has) return 0.0F;
    return Early ? __ldcg(gate.selection_bias + expert) : gate.selection_bias[expert];
  }

  // Takes the experts first, first + Step and so on. Between them, callers stage all 32 chunks, however few exist.
  template <int Step, int Count>
  __device__ __forceinline__ void stage(const GateProblem& gate, int first, const float (&logits)[Count],
                                        const float (&selection_biases)[Count]) {
    const auto stage_all = [&](auto score_of, bool ranks_on_logits) {
#pragma unroll
      for (int j = 0; j < Count; ++j) {
        const int expert = first + j * Step;
        const float value = score_of(logits[j]);
        const uint32_t spare = gate.spare_key_bits;
        const uint32_t key = ranks_on_logits ? (score::key_of(value) | spare) ^ (expert & spare)
                                             : score::key_of(value + selection_biases[j]);
        if (kind != GateKind::top_logits) values_[expert] = value;
        keys_[key_place(first) + key_place(j * Step)] = expert < gate.experts ? key : score::no_key;
      }
    };
    if (kind == GateKind::top_logits || (kind == GateKind::general && (gate.ranks_on_logits || gate.whole_softmax))) {
      stage_all([](float z) { return z; }, true);
    } else if (kind == GateKind::eight_groups || gate.scoring == Scoring::sigmoid) {
      stage_all(score::sigmoid, false);
    } else {
      stage_all(score::sqrt_softplus, false);
    }
  }

  // By one warp, once the staging is synchronised.
  template <class Writer>
  __device__ __forceinline__ void finish(const GateProblem& gate, const Writer& writer) {
    if (general && gate.whole_softmax) softmax(gate);
    Choice choice{writer.hashed_expert(), 0, 0};
    RankedGroups groups{};
    bool settled = true;
    if constexpr (kind == GateKind::eight_groups) {
      groups = rank_eight_groups(gate.group_score, keys_);
      if constexpr (counts) {
        if (__builtin_expect(finish_by_counting(gate, groups, writer), 1)) return;
      }
      const auto kept_group = [&](int rank) { return group_of_rank(groups.order, rank); };
      settled = top_k_without_ties<4>(keys_, kept_group, gate.top_k, choice);
    } else if (!general || gate.vocabulary == 0) {
      if (kind != GateKind::top_logits && gate.top_groups < gate.groups) drop_groups<chunks>(gate, keys_);
      settled = top_k_without_ties<chunks>(
          keys_, [](int j) { return j; }, gate.top_k, choice);
    }
    // The weights do not wait to hear whether there was a tie.
    float weight = weigh(gate, choice);
    if (__builtin_expect(!settled, 0)) {
      if constexpr (kind == GateKind::eight_groups) drop_last_four_groups(groups.order, keys_);
      choice = top_k_with_ties(keys_, chunks, gate.top_k);
      weight = weigh(gate, choice);
    }
    if (threadIdx.x % 32 < gate.top_k) writer.write(threadIdx.x % 32, choice.expert, weight);
  }

 private:
  static constexpr bool counts = kind == GateKind::eight_groups && Shape::top_k == 8;
  static constexpr bool general = kind == GateKind::general;

  template <class Writer>
  __device__ __forceinline__ bool finish_by_counting(const GateProblem& gate, const RankedGroups& groups,
                                                     const Writer& writer) {
    Counted counted;
    const bool settled = count_top_eight(keys_, values_, groups, scratch_, counted);
    const float weight = score::renormalized(counted.score, counted.sum, gate.epsilon) * gate.scale;
    if (settled && counted.slot < 8) writer.write(counted.slot, counted.expert, weight);
    return settled;
  }

  __device__ __forceinline__ float weigh(const GateProblem& gate, const Choice& choice) const {
    const float expert_scale = expert_scale_of(gate, choice.expert);
    const auto logit_of = [&](uint32_t key) {
      return float_from_bits(bits_of(score::value_of(key)) & ~gate.spare_key_bits);
    };
    float weight = kind == GateKind::top_logits ? logit_of(choice.key) : values_[choice.expert];
    if (kind == GateKind::top_logits || (general && gate.ranks_on_logits && !gate.whole_softmax)) {
      weight = score_of_chosen(gate, weight, logit_of(choice.largest_key));
    }
    return final_weight(gate, weight, expert_scale);
  }

  // Turns the staged logits into scores, and their keys too unless logits rank the experts.
  __device__ __forceinline__ void softmax(const GateProblem& gate) {
    const auto for_own_experts = [&](auto visit) {
#pragma unroll(chunks <= 8 ? chunks : 2)
      for (int chunk = 0; chunk < chunks; ++chunk) {
        const int expert = 32 * chunk + threadIdx.x % 32;
        visit(expert, expert < gate.experts);
      }
    };
    uint32_t largest = score::no_key;
    for_own_experts(
        [&](int expert, bool exists) { largest = max(largest, exists ? score::key_of(values_[expert]) : 0); });
    const float shift = score::value_of(__reduce_max_sync(ptx::all_lanes, largest));
    float sum = 0;
    for_own_experts([&](int expert, bool exists) {
      const float term = score::exp_nonpositive(values_[expert] - shift);
      sum += values_[expert] = exists ? term : 0.0F;
    });
    const float inverse = 1.0F / pairwise_sum(sum, 32);
    for_own_experts([&](int expert, bool exists) {
      const float value = values_[expert] *= inverse;
      if (exists && !gate.ranks_on_logits)
        keys_[key_place(expert)] = score::key_of(value + selection_bias(gate, expert));
    });
    __syncwarp();
  }

  alignas(16) uint32_t keys_[chunk_words * chunks];
  float values_[kind == GateKind::top_logits ? 1 : 32 * chunks];  // logits or scores, by expert
  std::conditional_t<counts, TopEightScratch, std::byte> scratch_;
};

}  // namespace routerlab::kernels
