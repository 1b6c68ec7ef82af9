#include "kernels/route/cpu/cpu_kernels.h"
#include "kernels/route/cpu/twin.h"
#include "stages/route/tiers/route_tier.h"

namespace routerlab {
namespace {

class CpuTier : public RouteTier {
 public:
  TierInfo info() const override { return {"logits", Device::cpu, true}; }
  Contract contract(const RouterSpec& /*spec*/) const override { return {}; }

  std::unique_ptr<TierState> prepare(const RouterView& router, void* /*stream*/) override {
    return std::make_unique<State>(router);
  }

  void launch(TierState* state, const RouterView& /*router*/, RouteBatch& batch) override {
    static_cast<State*>(state)->kernel.run(batch.hidden, batch.logits);
  }

 private:
  struct State : TierState {
    explicit State(const RouterView& router) : kernel(router) {}
    kernels::CpuLogits kernel;
  };
};

class CpuGateTier : public RouteTier {
 public:
  TierInfo info() const override { return {"gate", Device::cpu, true}; }
  Contract contract(const RouterSpec& /*spec*/) const override { return gate_contract; }

  void launch(TierState* /*state*/, const RouterView& router, RouteBatch& batch) override {
    kernels::cpu_gate(router, batch.logits, batch.inputs, batch.ids, batch.weights);
  }
};

class CpuTwinTier : public RouteTier {
 public:
  TierInfo info() const override { return {"route", Device::cpu, true}; }
  Contract contract(const RouterSpec& /*spec*/) const override { return gate_contract; }

  void launch(TierState* /*state*/, const RouterView& router, RouteBatch& batch) override {
    kernels::twin_route(router, batch.hidden, batch.inputs, batch.logits, batch.ids, batch.weights);
  }
};

}  // namespace

std::unique_ptr<Tier> make_cpu(TierParameters& /*parameters*/) { return adapted(std::make_unique<CpuTier>()); }
std::unique_ptr<Tier> make_cpu_gate(TierParameters& /*parameters*/) { return adapted(std::make_unique<CpuGateTier>()); }
std::unique_ptr<Tier> make_cpu_twin(TierParameters& /*parameters*/) { return adapted(std::make_unique<CpuTwinTier>()); }

}  // namespace routerlab
