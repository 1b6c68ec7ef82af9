// What the prologue's tiers share in the worker.
#pragma once

#include "core/model/router_spec.h"
#include "kernels/align/align_tables.h"
#include "kernels/norm/norm_problem.h"
#include "runtime/plugins/built_in.h"
#include "stages/align/tiers/align_tier.h"

namespace routerlab {

// The problem as a router's tier expects it, with x as the hidden states.
Problem routers_part(const Resident& whole);

// Our two tiers. `?tables=` is all, blocks (the three of moe_align_block_size) or no.
class OwnPrologue : public Tier {
 public:
  OwnPrologue(Device device, TierParameters& parameters);

  TierInfo info() const override { return {.stage = "prologue", .device = device_, .batch_invariant = true}; }
  Terms terms(const Resident& problem, const Case& which) const override;
  std::unique_ptr<TierState> prepare(const Resident& problem, int copy) override;

 protected:
  // A call, in the kernels' types.
  struct Steps : TierState {
    kernels::NormProblem norm;
    RouterView router;
    TokenInputs tokens;
    View logits;  // absent unless the gate is to see them rounded
    kernels::Alignment alignment;
    kernels::AlignTables tables;
  };
  // It also empties the outputs that are not written.
  Steps steps_of(const TierState* state, Batch& batch) const;

 private:
  Device device_;
  TableChoice tables_;
};

std::unique_ptr<Tier> make_gpu_prologue(TierParameters& parameters);

// `name` is such as sglang-norm+torch-linear+sglang-gate+vllm-align.
std::unique_ptr<Tier> make_chain(const std::string& name, rl_tier_opener opener);

}  // namespace routerlab
