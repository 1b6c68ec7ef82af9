// What a gate's code may assume of its rule. A kernel this short pays for every branch, so the rules that most models
// use get code of their own.
#pragma once

#include "kernels/route/gate/gate_problem.h"

namespace routerlab::kernels {

// For up to 32 Chunks experts. With a TopK, the rule is also the usual one of its kind (GateProblem::usual).
template <GateKind Kind, int Chunks, int TopK = 0>
struct GateShape {
  static constexpr GateKind kind = Kind;
  static constexpr int chunks = Chunks;
  static constexpr int top_k = TopK;
  static constexpr int threads = 32 * Chunks / ((Chunks + 7) / 8);  // that share out a token's experts

  static __host__ __device__ bool takes(const GateProblem& gate) {
    return (Kind == GateKind::general || Kind == gate.kind) && gate.experts <= 32 * Chunks &&
           (TopK == 0 || (gate.usual && gate.top_k == TopK));
  }

  // A copy in which the compiler can see what is assumed.
  static __device__ __forceinline__ GateProblem assumed(GateProblem gate) {
    if constexpr (Kind == GateKind::eight_groups) gate.experts = 256;
    if constexpr (TopK > 0) {
      gate.top_k = TopK;
      gate.scoring = Kind == GateKind::top_logits ? Scoring::softmax : Scoring::sigmoid;
      gate.groups = gate.top_groups = 1;
      gate.renormalize = true;
      gate.expert_scale = nullptr;
    }
    return gate;
  }
};

template <class... Shapes>
struct GateShapes {
  template <class... More>
  using Then = GateShapes<Shapes..., More...>;

  // Calls visit(shape) with the first that takes the rule, and returns whether one did.
#pragma nv_exec_check_disable
  template <class Visit>
  static __host__ __device__ __forceinline__ bool visit_first(const GateProblem& gate, Visit visit) {
    return ((Shapes::takes(gate) && (visit(Shapes{}), true)) || ...);
  }
};

using UsualGateShapes = GateShapes<GateShape<GateKind::top_logits, 4, 4>, GateShape<GateKind::eight_groups, 8, 8>,
                                   GateShape<GateKind::top_logits, 4, 8>, GateShape<GateKind::scores, 8, 8>,
                                   GateShape<GateKind::scores, 12, 8>>;

// Few, since a kernel that gates its own logits holds the code of them all.
using FewGateShapes = UsualGateShapes::Then<GateShape<GateKind::general, 4>, GateShape<GateKind::general, 8>,
                                            GateShape<GateKind::general, 16>>;
using WidestGateShape = GateShape<GateKind::general, max_experts / 32>;

}  // namespace routerlab::kernels
