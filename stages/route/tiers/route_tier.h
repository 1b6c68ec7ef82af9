// A tier of the router, in the router's own terms. `adapted` makes it one that the worker can run.
#pragma once

#include "core/model/outputs.h"
#include "runtime/plugins/built_in.h"

namespace routerlab {

// logits: hidden states to logits. gate: logits to ids and weights. route: both. The values are part of the C
// interface.
enum class RouteStep : int32_t { logits = 0, gate = 1, route = 2 };
constexpr auto enum_names(RouteStep /*tag*/) { return std::array{"logits", "gate", "route"}; }

// As rl_gradients.
struct RouteGradients {
  View of_logits, of_weights, of_input, of_weight, of_bias;
};

// As Batch.
struct RouteBatch {
  int64_t tokens = 0;
  View hidden, logits, ids, weights;
  TokenInputs inputs;
  void* workspace = nullptr;
  void* stream = nullptr;
  bool pdl = true;
  bool verifying = false;
  bool poisoned = true;
};

// What a tier promises for a router.
struct Contract {
  std::optional<DType> logits_dtype;  // that it writes, or reads if a gate; absent if any will do
  bool writes_logits = true;
  Declaration declaration;
};

// Of our two gates.
constexpr Contract gate_contract{
    .declaration = {.scores_precision = DType::fp32, .weights_precision = DType::fp32, .takes_padding = true}};

// Each function is as its namesake in Tier.
class RouteTier {
 public:
  virtual ~RouteTier() = default;

  virtual TierInfo info() const = 0;
  virtual Contract contract(const RouterSpec& spec) const = 0;
  virtual Contract contract_for(const RouterView& router) const { return contract(router.spec); }
  virtual std::map<std::string, std::string> versions() const { return {}; }
  virtual std::string declines(const RouterView& /*router*/, const RouteBatch& /*shapes*/) { return {}; }
  virtual std::unique_ptr<TierState> prepare(const RouterView& /*router*/, void* /*stream*/) { return nullptr; }
  virtual size_t workspace_bytes(const RouterView& /*router*/, int64_t /*tokens*/) { return 0; }
  virtual std::vector<int64_t> warm_up(TierState* /*state*/, const RouterView& /*router*/, void* /*stream*/) {
    return {Tier::smallest_batch};
  }
  virtual void launch(TierState* state, const RouterView& router, RouteBatch& batch) = 0;
  // Launches it, and then its backward pass. Returns false, having done nothing, if it has none.
  virtual bool differentiate(TierState* /*state*/, RouteBatch& /*batch*/, const RouteGradients& /*gradients*/) {
    return false;
  }
};

RouterView router_of(const Resident& problem, int copy = 0);

std::unique_ptr<Tier> adapted(std::unique_ptr<RouteTier> tier);

// Behind routerlab/plugin.h: a user's library, or a function of the Python host.
std::unique_ptr<Tier> open_route_plugin(const TierChoice& choice, rl_tier_opener opener);

#define CPU_TIER(name, step, factory, description) std::unique_ptr<Tier> factory(TierParameters& parameters);
#define GPU_TIER CPU_TIER
#define ALIAS(name, dispatch, description)
#define PEER(name, description)
#include "stages/route/tiers/registry.def"
#undef CPU_TIER
#undef GPU_TIER

}  // namespace routerlab
