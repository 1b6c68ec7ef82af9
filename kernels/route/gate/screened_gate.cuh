// A token's gate for the fewest instructions, by one warp. Rough scores rule out all but a dozen experts or so, with a
// slack that covers their error. A lane then scores one of the rest exactly, and counts those that beat it for its
// slot.
#pragma once

#include "kernels/route/gate/rough_scores.cuh"
#include "kernels/route/gate/row_gate.cuh"

namespace routerlab::kernels {

template <class Shape>
constexpr bool can_screen = (Shape::kind != GateKind::general) &&
                            (Shape::chunks > (Shape::kind == GateKind::top_logits ? 5 : 1));

template <class Shape>
class ScreenedGate {
  static constexpr int chunks = Shape::chunks;
  static constexpr bool grouped = Shape::kind == GateKind::eight_groups;
  static constexpr bool on_logits = Shape::kind == GateKind::top_logits;  // which are their own rough scores

  static constexpr int depth = chunks > 12 ? 2 : 1;  // of a lane's best values that set the bar

  struct alignas(8) ScoredExpert {
    int expert;
    float score;
  };

 public:
  // Shared, and a warp's own.
  struct Memory {
    alignas(16) float logits[chunk_words * chunks];
    alignas(16) float values[32];  // of the candidates: a score plus its bias
    uint32_t candidates[32];
    ScoredExpert slots[32];
    int listed;
  };

  __device__ __forceinline__ explicit ScreenedGate(const GateProblem& gate) {
    float largest = 0;
#pragma unroll
    for (int j = 0; j < chunks; ++j) {
      // NaN passes no bar.
      biases_[j] = own_expert(j) < gate.experts ? RowGate<Shape>::selection_bias(gate, own_expert(j)) : NAN;
      largest = fmaxf(largest, fabsf(biases_[j]));
    }
    largest_bias_ = __uint_as_float(__reduce_max_sync(ptx::all_lanes, __float_as_uint(largest)));
  }

  // A lane brings the logits of the experts lane, lane + 32 and so on. Returns false, with nothing written, if the rule
  // does not suit, if too many experts are left, or if rough scores cannot tell which groups are kept.
  __device__ __forceinline__ bool route(const GateProblem& gate, const float (&logits)[chunks],
                                        const SlotWriter& writer, Memory& memory) const {
    if (grouped ? gate.top_k > 8 : gate.top_k > 12 * depth || gate.top_groups < gate.groups) return false;
#pragma unroll
    for (int j = 0; j < chunks; ++j) memory.logits[j * chunk_words + lane()] = logits[j];
    if (lane() == 0) memory.listed = 0;
    __syncwarp();
    const uint32_t passed = grouped ? screen_groups(gate, memory) : screen(gate, logits);
    const int count = __reduce_add_sync(ptx::all_lanes, __popc(passed));
    if (count < gate.top_k || count > 32) return false;
    list_candidates(passed, memory);
    rank_candidates(gate, count, memory);
    const ScoredExpert chosen = memory.slots[lane() < gate.top_k ? lane() : 0];
    const float score = on_logits ? score_of_chosen(gate, chosen.score, memory.slots[0].score) : chosen.score;
    const float weight = final_weight(gate, score, expert_scale_of(gate, chosen.expert));
    if (lane() < gate.top_k) writer.write(lane(), chosen.expert, weight);
    return true;
  }

 private:
  static __device__ __forceinline__ int lane() { return threadIdx.x % 32; }
  static __device__ __forceinline__ bool is_sigmoid(const GateProblem& gate) {
    return grouped || gate.scoring == Scoring::sigmoid;
  }

  // With groups, four neighbouring lanes hold a group.
  static __device__ __forceinline__ int own_expert(int j) { return grouped ? chunks * lane() + j : 32 * j + lane(); }

  // Two rough values near `value` that are further apart than this are in their exact order. It covers the errors of
  // four scores, as two groups' sums have, and the roundings of adding their biases.
  __device__ __forceinline__ float slack(const GateProblem& gate, float value) const {
    const float own_error = is_sigmoid(gate) ? rough::sigmoid_error : rough::sqrt_softplus_error;
    return 4 * own_error + 8 * rough::relative_error * (fabsf(value) + largest_bias_);
  }

  // A bit for each of the lane's values that could belong to the best, if at least k values have keys of `least_key`.
  __device__ __forceinline__ uint32_t passing(const GateProblem& gate, const float (&values)[chunks],
                                              uint32_t least_key) const {
    const float least = score::value_of(least_key);
    const float bar = on_logits ? least : least - slack(gate, least);
    uint32_t bits = 0;
#pragma unroll
    for (int j = 0; j < chunks; ++j) {
      if (values[j] >= bar) bits |= 1U << j;
    }
    return bits;
  }

  // The k-th of the lanes' best values bounds the k-th of all from below.
  __device__ __forceinline__ uint32_t screen(const GateProblem& gate, const float (&logits)[chunks]) const {
    float values[chunks];
    const auto score_all = [&](auto score_of) {
#pragma unroll
      for (int j = 0; j < chunks; ++j) values[j] = score_of(logits[j]) + biases_[j];
    };
    if constexpr (on_logits) {
      score_all([](float z) { return z; });
    } else {
      is_sigmoid(gate) ? score_all(rough::sigmoid) : score_all(rough::sqrt_softplus);
    }
    float largest = -INFINITY;
    float second = -INFINITY;
#pragma unroll
    for (const float value : values) {
      second = fmaxf(second, ptx::min_or_nan(largest, value));
      largest = fmaxf(largest, value);
    }
    uint32_t own = score::key_of(largest);
    uint32_t spare = depth > 1 ? score::key_of(second) : score::no_key;
    uint32_t least = __reduce_max_sync(ptx::all_lanes, own);
    for (int rank = 1; rank < gate.top_k; ++rank) {
      if (own == least) own = spare, spare = score::no_key;
      least = __reduce_max_sync(ptx::all_lanes, own);
    }
    return passing(gate, values, least);
  }

  // The second values of the four kept groups bound the eighth from below.
  __device__ __forceinline__ uint32_t screen_groups(const GateProblem& gate, const Memory& memory) const {
    float values[chunks];
#pragma unroll
    for (int j = 0; j + 3 < chunks; j += 4) {
      const float4 four = *reinterpret_cast<const float4*>(&memory.logits[key_place(own_expert(0)) + j]);
      values[j] = four.x, values[j + 1] = four.y, values[j + 2] = four.z, values[j + 3] = four.w;
    }
    float largest = -INFINITY;
    float second = -INFINITY;
    const auto take = [&](float value) {
      second = fmaxf(second, fminf(largest, value));
      largest = ptx::max_or_nan(largest, value);
    };
#pragma unroll
    for (int j = 0; j < chunks; ++j) take(values[j] = rough::sigmoid(values[j]) + biases_[j]);
#pragma unroll
    for (int distance = 1; distance < 4; distance *= 2) {
      second = fmaxf(second, __shfl_xor_sync(ptx::all_lanes, second, distance));
      take(__shfl_xor_sync(ptx::all_lanes, largest, distance));
    }
    const float own = gate.group_score == GroupScore::max ? largest : largest + second;
    const float safely_below = own - slack(gate, 1);
    // Each of a group's four lanes holds it against two groups. With NaN on either side, a group may win.
    const auto may_lose_to = [&](int group) {
      const bool may = !(__shfl_sync(ptx::all_lanes, own, 4 * group) < safely_below);
      return __popc(__ballot_sync(ptx::all_lanes, may) & 0xFU << (lane() & ~3));
    };
    const bool kept = may_lose_to(lane() % 4) + may_lose_to(lane() % 4 + 4) <= 4;  // itself among them
    const bool certain = __popc(__ballot_sync(ptx::all_lanes, kept)) == 16;
    const uint32_t bits = passing(gate, values, __reduce_min_sync(ptx::all_lanes, kept ? score::key_of(second) : ~0U));
    return kept && certain ? bits : 0;
  }

  // In any order.
  static __device__ __forceinline__ void list_candidates(uint32_t bits, Memory& memory) {
    if (bits != 0) {
      uint32_t* place = memory.candidates + atomicAdd(&memory.listed, __popc(bits));
#pragma unroll 1
      do {
        const int j = 31 - __clz(bits);
        *place++ = own_expert(j);
        bits ^= 1U << j;
      } while (bits != 0);
    }
    __syncwarp();
  }

  // No candidate is NaN, so floats compare as their keys would.
  static __device__ __forceinline__ void rank_candidates(const GateProblem& gate, int count, Memory& memory) {
    const bool stands = lane() < count;
    const uint32_t expert = memory.candidates[stands ? lane() : 0];
    const float bias = !on_logits && gate.selection_bias != nullptr ? gate.selection_bias[expert] : 0.0F;
    const float logit = memory.logits[key_place(expert)];
    const float exact = on_logits ? logit : is_sigmoid(gate) ? score::sigmoid(logit) : score::sqrt_softplus(logit);
    const float own = memory.values[lane()] = stands ? exact + bias : NAN;
    __syncwarp();
    const auto larger_of_four = [&](int first) {
      const float4 four = *reinterpret_cast<const float4*>(memory.values + first);
      const auto larger = [&](float other) { return other > own ? 1.0F : 0.0F; };
      return (larger(four.x) + larger(four.y)) + (larger(four.z) + larger(four.w));
    };
    float larger = larger_of_four(0) + larger_of_four(4) + larger_of_four(8);
#pragma unroll 1
    for (int first = 12; first < count; first += 4) larger += larger_of_four(first);
    int slot = static_cast<int>(larger);
    if (__builtin_expect(2 * __reduce_add_sync(ptx::all_lanes, slot) != count * (count - 1), 0)) {  // a tie
#pragma unroll 1
      for (int other = 0; other < count; ++other)
        slot += memory.values[other] == own && memory.candidates[other] < expert;
    }
    if (stands) memory.slots[slot] = {static_cast<int>(expert), exact};
    __syncwarp();
  }

  float biases_[chunks];
  float largest_bias_;
};

}  // namespace routerlab::kernels
