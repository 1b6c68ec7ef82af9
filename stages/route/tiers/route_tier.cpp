#include "stages/route/tiers/route_tier.h"

#include "core/results/json.h"
#include "stages/route/info.h"

namespace routerlab {

RouterView router_of(const Resident& problem, int copy) {
  return {unpack<RouterSpec>(problem.settings()),
          problem.constant("weight", copy),
          problem.constant("bias"),
          problem.constant("selection_bias").row<float>(0),
          problem.constant("expert_scale").row<float>(0),
          problem.constant("hash_table").row<int32_t>(0),
          problem.constant("image_bias").row<float>(0),
          problem.constant("replicas").row<int32_t>(0)};
}

namespace {

RouteBatch route_batch(const Batch& batch) {
  const TokenInputs inputs{batch["token_ids"].row<int32_t>(0), batch["is_padding"].row<uint8_t>(0),
                           batch["given_ids"].row<int32_t>(0)};
  return {batch.tokens,    batch["hidden"], batch["logits"], batch["ids"],    batch["weights"], inputs,
          batch.workspace, batch.stream,    batch.pdl,       batch.verifying, batch.poisoned};
}

View some_columns(const View& view, int64_t first, int64_t count) {
  return view ? View{view.row<float>(0) + first, view.dtype, view.rows, count, view.stride} : view;
}

// `upstream` is [M, E + slots], and `parameters_gradient` is [E, H + 1].
RouteGradients route_gradients(const Batch& batch, const RouterSpec& spec) {
  const View upstream = batch["upstream"], parameters = batch["parameters_gradient"];
  return {some_columns(upstream, 0, spec.experts),
          some_columns(upstream, spec.experts, upstream.columns - spec.experts), batch["input_gradient"],
          some_columns(parameters, 0, spec.hidden), some_columns(parameters, spec.hidden, 1)};
}

class Adapter : public Tier {
 public:
  explicit Adapter(std::unique_ptr<RouteTier> tier) : tier_(std::move(tier)), step_(tier_->info().stage.value_or("")) {}

  TierInfo info() const override { return tier_->info(); }
  std::map<std::string, std::string> versions() const override { return tier_->versions(); }

  Terms terms(const Resident& problem, const Case& which) const override {
    const auto spec = unpack<RouterSpec>(problem.settings());
    const bool is_gate = step_ == "gate";
    if (!is_gate && spec.hidden == 0) return {.declined = "the fixture has logits, and no hidden states"};
    const Contract contract = tier_->contract_for(router_of(problem));
    Terms terms{.declaration = pack(contract.declaration)};
    for (TensorSpec tensor : problem.signature()) {
      const bool is_of_product = tensor.name == "hidden" || tensor.name == "weight" || tensor.name == "bias";
      if ((is_gate && is_of_product) || (tensor.name == "is_padding" && !contract.declaration.takes_padding)) continue;
      if (tensor.name == "logits") {
        tensor.shape = dense(contract.logits_dtype.value_or(which.settings.dtypes.at("logits")), 0, spec.experts);
        tensor.role = is_gate ? Role::input : Role::output;
        tensor.offered = contract.writes_logits;
      }
      terms.signature.push_back(std::move(tensor));
    }
    if (step_ == "logits") return terms;
    const int slots = spec.rule.top_k + contract.declaration.shared_slots;
    terms.signature.push_back({"ids", Role::output, dense(DType::int32, 0, slots)});
    terms.signature.push_back({"weights", Role::output, dense(DType::fp32, 0, slots)});
    return terms;
  }

  std::string declines(const Resident& problem, const Batch& shapes) override {
    return tier_->declines(router_of(problem), route_batch(shapes));
  }

  size_t workspace_bytes(const Resident& problem, const Batch& shapes) override {
    return tier_->workspace_bytes(router_of(problem), shapes.tokens);
  }

  std::unique_ptr<TierState> prepare(const Resident& problem, int copy) override {
    auto state = std::make_unique<State>();
    state->router = router_of(problem, copy);
    state->stream = stream_of(problem.device());
    state->own = tier_->prepare(state->router, state->stream);
    return state;
  }

  std::vector<int64_t> warm_up(TierState* state) override {
    const auto& held = *static_cast<State*>(state);
    return tier_->warm_up(held.own.get(), held.router, held.stream);
  }

  void launch(TierState* state, Batch& batch) override {
    const auto& held = *static_cast<State*>(state);
    RouteBatch own = route_batch(batch);
    if (!batch["upstream"] || !tier_->differentiate(held.own.get(), own, route_gradients(batch, held.router.spec))) {
      tier_->launch(held.own.get(), held.router, own);
      if (View* gradient = batch.find("input_gradient")) *gradient = {};
    }
    if (batch.tokens == 0) own = route_batch(batch);
    const bool must_route = step_ == "gate" || step_ == "route";
    if (static_cast<bool>(own.ids) != static_cast<bool>(own.weights) || (!own.ids && (must_route || !own.logits))) {
      throw TierCrash(must_route ? "it did not return both weights and ids"
                                 : "it returned neither logits nor weights and ids");
    }
    if (own.ids && step_ == "logits") throw TierCrash("it returned ids, and is declared a logits tier");
    for (const auto& [name, view] : {std::pair{"logits", own.logits}, {"ids", own.ids}, {"weights", own.weights}}) {
      if (View* result = batch.find(name)) *result = view;
    }
    batch.step = step_ == "gate" ? "gate" : own.ids ? "route" : "logits";
  }

 private:
  struct State : TierState {
    RouterView router;
    void* stream = nullptr;
    std::unique_ptr<TierState> own;
  };

  std::unique_ptr<RouteTier> tier_;
  std::string step_;
};

constexpr BuiltIn built_in[] = {
#define CPU_TIER(name, step, factory, description) {name, #step, Device::cpu, factory},
#define GPU_TIER(name, step, factory, description) {name, #step, Device::gpu, WITH_CUDA(factory)},
#include "stages/route/tiers/registry.def"
};

}  // namespace

std::unique_ptr<Tier> adapted(std::unique_ptr<RouteTier> tier) { return std::make_unique<Adapter>(std::move(tier)); }

StageTiers route_tiers() {
  return {route_info(), [](const TierChoice& choice, rl_tier_opener opener) {
            return choice.kind == TierKind::built_in ? make_built_in(built_in, choice)
                                                     : open_route_plugin(choice, opener);
          }};
}

}  // namespace routerlab
