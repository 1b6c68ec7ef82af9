#include "core/model/options.h"
#include "core/support/names.h"
#include "runtime/plugins/plugin_library.h"
#include "stages/route/tiers/route_tier.h"

namespace routerlab {
namespace {

rl_matrix to_c(const View& view) {
  return {view.data, static_cast<int32_t>(view.dtype), view.rows, view.columns, view.stride};
}

View from_c(const rl_matrix& matrix) {
  if (matrix.data == nullptr) return {};
  if (matrix.dtype < RL_BF16 || matrix.dtype > RL_INT64)
    throw TierCrash(fmt::format("it returned the unknown type {}", matrix.dtype));
  return {matrix.data, static_cast<DType>(matrix.dtype), matrix.rows, matrix.columns, matrix.stride};
}

rl_router basics_of(const RouterView& router) {
  const RoutingRule& rule = router.spec.rule;
  return {.hidden = router.spec.hidden,
          .experts = router.spec.experts,
          .top_k = rule.top_k,
          .scoring = static_cast<int32_t>(rule.scoring),
          .renormalize = rule.renormalize,
          .groups = rule.groups,
          .top_groups = rule.top_groups,
          .group_score = static_cast<int32_t>(rule.group_score),
          .epsilon = rule.epsilon,
          .scale = rule.scale,
          .weight = to_c(router.weight),
          .bias = to_c(router.bias),
          .selection_bias = router.selection_bias,
          .expert_scale = router.expert_scale,
          .hash_table = router.hash_table,
          .vocabulary = router.spec.vocabulary};
}

rl_extended_router to_c(const RouterView& router) {
  const RoutingRule& rule = router.spec.rule;
  return {basics_of(router),
          {.size = sizeof(rl_options),
           .logit_scale = rule.logit_scale,
           .soft_cap = rule.soft_cap,
           .sum_floor = rule.sum_floor,
           .mixer_threshold = rule.mixer_threshold,
           .bias_on_logits = rule.bias_on_logits,
           .group_best = rule.group_best,
           .group_quota = rule.group_quota,
           .shared_experts = rule.shared_experts,
           .zero_experts = rule.zero_experts,
           .image_token_first = rule.image_token_first,
           .image_token_last = rule.image_token_last,
           .replica_columns = router.spec.replicas,
           .image_bias = router.image_bias,
           .replicas = router.replicas,
           .has_given_ids = router.spec.has_given_ids}};
}

rl_batch to_c(const RouteBatch& batch) {
  return {.tokens = batch.tokens,
          .hidden = to_c(batch.hidden),
          .logits = to_c(batch.logits),
          .ids = to_c(batch.ids),
          .weights = to_c(batch.weights),
          .token_ids = batch.inputs.token_ids,
          .is_padding = batch.inputs.is_padding,
          .workspace = batch.workspace,
          .stream = batch.stream,
          .pdl = batch.pdl,
          .verifying = batch.verifying ? (batch.poisoned ? 1 : 2) : 0,
          .given_ids = batch.inputs.given_ids};
}

std::optional<DType> optional_dtype(int32_t value) {
  return value == RL_DEFAULT ? std::nullopt : std::optional(static_cast<DType>(value));
}

Contract contract_of(const rl_tier& tier) {
  return {optional_dtype(tier.logits_dtype),
          tier.writes_logits != 0 || tier.stage != RL_STAGE_ROUTE,
          {.logits_precision = optional_dtype(tier.logits_precision),
           .scores_precision = optional_dtype(tier.scores_precision),
           .weights_precision = optional_dtype(tier.weights_precision),
           .rounds_before_bias = tier.rounds_before_bias != 0,
           .tanh_sigmoid = tier.tanh_sigmoid != 0,
           .defers_scale = tier.defers_scale != 0,
           .shared_slots = tier.shared_slots,
           .shared_weight = tier.shared_weight,
           .takes_padding = tier.takes_padding != 0,
           .epsilon = tier.epsilon > 0 ? std::optional(tier.epsilon) : std::nullopt}};
}

class PluginTier : public RouteTier {
 public:
  PluginTier(const TierChoice& choice, rl_tier_opener opener) : described_(choice) {
    rl_tier& tier = described_.tier;
    tier.logits_dtype = tier.logits_precision = tier.scores_precision = tier.weights_precision = RL_DEFAULT;
    tier.shared_weight = 1;
    described_.fill("route", opener, "rl_describe_tier", "routerlab/plugin.h", RL_INTERFACE_VERSION);
    if (tier.unavailable == nullptr) require_sound(tier);
    if (described_.warm_up_sizes.empty() && tier.warm_up == nullptr) described_.warm_up_sizes = {Tier::smallest_batch};
    followed_ = parse_pairs(tier.options, ',');
    const bool has_step = tier.stage >= RL_STAGE_LOGITS && tier.stage <= RL_STAGE_ROUTE;
    info_ = described_.info(has_step ? std::optional(name_of(static_cast<RouteStep>(tier.stage))) : std::nullopt);
    if (tier.has_halves != 0) info_.other_steps = {"logits", "gate"};
    if (tier.warning != nullptr) info_.warnings = {tier.warning};
  }

  TierInfo info() const override { return info_; }

  Contract contract(const RouterSpec& /*spec*/) const override { return contract_of(tier_); }

  Contract contract_for(const RouterView& router) const override {
    if (tier_.declare == nullptr) return contract_of(tier_);
    const rl_extended_router c_router = to_c(router);
    rl_tier declared = tier_;
    throw_if(tier_.declare(tier_.context, &c_router.router, &declared));
    require_sound(declared);
    return contract_of(declared);
  }

  std::map<std::string, std::string> versions() const override { return described_.versions; }

  std::string declines(const RouterView& router, const RouteBatch& shapes) override {
    for (const std::string& option : options_to_follow(router.spec)) {
      if (tier_.stage == RL_STAGE_LOGITS || followed_.contains(option)) continue;
      return fmt::format("the router uses {}: follow that and name it in tier->options (routerlab/plugin.h)", option);
    }
    const rl_extended_router c_router = to_c(router);
    const rl_batch c_batch = to_c(shapes);
    return reason_of(tier_.declines != nullptr ? tier_.declines(tier_.context, &c_router.router, &c_batch) : nullptr);
  }

  std::unique_ptr<TierState> prepare(const RouterView& router, void* stream) override {
    auto state = std::make_unique<State>(tier_, to_c(router));
    if (tier_.prepare != nullptr) {
      throw_if(tier_.prepare(tier_.context, &state->extended.router, stream, &state->own));
      state->prepared = true;
    }
    return state;
  }

  size_t workspace_bytes(const RouterView& router, int64_t tokens) override {
    const rl_extended_router c_router = to_c(router);
    return tier_.workspace_bytes != nullptr ? tier_.workspace_bytes(tier_.context, &c_router.router, tokens) : 0;
  }

  std::vector<int64_t> warm_up(TierState* state, const RouterView& /*router*/, void* stream) override {
    const auto& held = *static_cast<State*>(state);
    if (tier_.warm_up != nullptr) throw_if(tier_.warm_up(tier_.context, held.own, &held.extended.router, stream));
    return described_.warm_up_sizes;
  }

  void launch(TierState* state, const RouterView& /*router*/, RouteBatch& batch) override {
    const auto& held = *static_cast<State*>(state);
    rl_batch c_batch = to_c(batch);
    throw_if(tier_.launch(tier_.context, held.own, &held.extended.router, &c_batch));
    take_results(c_batch, batch);
  }

  bool differentiate(TierState* state, RouteBatch& batch, const RouteGradients& gradients) override {
    if (tier_.differentiate == nullptr) return false;
    const auto& held = *static_cast<State*>(state);
    rl_batch c_batch = to_c(batch);
    const rl_gradients c_gradients{to_c(gradients.of_logits), to_c(gradients.of_weights), to_c(gradients.of_input),
                                   to_c(gradients.of_weight), to_c(gradients.of_bias)};
    throw_if(tier_.differentiate(tier_.context, held.own, &held.extended.router, &c_batch, &c_gradients));
    take_results(c_batch, batch);
    return true;
  }

 private:
  void take_results(const rl_batch& c_batch, RouteBatch& batch) const {
    if (tier_.stage != RL_STAGE_GATE) batch.logits = from_c(c_batch.logits);
    batch.ids = from_c(c_batch.ids);
    batch.weights = from_c(c_batch.weights);
  }

  struct State : TierState {
    State(const rl_tier& owner, const rl_extended_router& of) : tier(owner), extended(of) {}
    State(const State&) = delete;
    State& operator=(const State&) = delete;
    ~State() override {
      if (prepared && tier.release != nullptr) tier.release(tier.context, own);
    }

    const rl_tier& tier;
    rl_extended_router extended;
    void* own = nullptr;
    bool prepared = false;
  };

  void require_sound(const rl_tier& tier) const {
    described_.require(tier.stage >= RL_DEFAULT && tier.stage <= RL_STAGE_ROUTE, "stage must be one of RL_STAGE_*");
    described_.require(tier.has_halves == 0 || tier.stage == RL_STAGE_ROUTE, "only RL_STAGE_ROUTE can have halves");
    for (const int32_t dtype :
         {tier.logits_dtype, tier.logits_precision, tier.scores_precision, tier.weights_precision}) {
      described_.require(dtype >= RL_DEFAULT && dtype <= RL_FP32,
                         "a type or precision must be RL_BF16, RL_FP16, RL_FP32 or RL_DEFAULT");
    }
    described_.require(
        tier.shared_slots >= 0 && tier.shared_slots <= max_shared_slots && std::isfinite(tier.shared_weight),
        fmt::format("shared_slots must be from 0 to {}, and shared_weight finite", max_shared_slots));
    described_.require(tier.epsilon >= 0 && tier.epsilon <= max_declared_epsilon,
                       fmt::format("epsilon must be from 0 to {}", max_declared_epsilon));
  }

  Description<rl_tier> described_;
  const rl_tier& tier_ = described_.tier;
  TierInfo info_;
  std::map<std::string, std::string> followed_;  // options
};

}  // namespace

std::unique_ptr<Tier> open_route_plugin(const TierChoice& choice, rl_tier_opener opener) {
  return adapted(std::make_unique<PluginTier>(choice, opener));
}

}  // namespace routerlab
