#include "stages/route/tiers/plugin.h"

#include <functional>

#include "core/support/names.h"
#include "runtime/plugins/built_in.h"
#include "runtime/plugins/plugin_library.h"
#include "runtime/worker/gpu.h"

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

rl_router to_c(const RouterView& router) {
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

rl_batch to_c(const Batch& batch) {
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
          .verifying = batch.verifying ? (batch.poisoned ? 1 : 2) : 0};
}

void throw_if(const char* failure) {
  if (failure != nullptr) throw TierCrash(failure);
}

std::optional<DType> optional_dtype(int32_t value) {
  return value == RL_DEFAULT ? std::nullopt : std::optional(static_cast<DType>(value));
}

class PluginTier : public Tier {
 public:
  // `parameters` is kept, since the plug-in may hold on to the pointer that it was given.
  PluginTier(const rl_tier& tier, std::unique_ptr<std::string> parameters)
      : tier_(tier), parameters_(std::move(parameters)), versions_(parse_versions(tier.versions)) {
    for (const std::string& entry : split(tier.preconditions != nullptr ? tier.preconditions : "", ';')) {
      const size_t equals = entry.find('=');
      const std::string probe(trimmed(entry.substr(0, equals)));
      if (!probe.empty()) preconditions_[probe] = equals == std::string::npos ? "" : trimmed(entry.substr(equals + 1));
    }
    if (tier.warm_up_sizes != nullptr)
      warm_up_sizes_.assign(tier.warm_up_sizes, tier.warm_up_sizes + tier.warm_up_count);
    if (warm_up_sizes_.empty() && tier.warm_up == nullptr) warm_up_sizes_ = {smallest_batch};
  }

  TierInfo info() const override {
    return {tier_.stage == RL_DEFAULT ? std::nullopt : std::optional(static_cast<Stage>(tier_.stage)),
            static_cast<Device>(tier_.device),
            tier_.batch_invariant != 0,
            {},
            preconditions_};
  }

  Contract contract(const RouterSpec& /*spec*/) const override {
    return {optional_dtype(tier_.logits_dtype),
            tier_.writes_logits != 0 || tier_.stage != RL_STAGE_ROUTE,
            {.logits_precision = optional_dtype(tier_.logits_precision),
             .scores_precision = optional_dtype(tier_.scores_precision),
             .weights_precision = optional_dtype(tier_.weights_precision),
             .rounds_before_bias = tier_.rounds_before_bias != 0,
             .tanh_sigmoid = tier_.tanh_sigmoid != 0,
             .defers_scale = tier_.defers_scale != 0,
             .shared_slots = tier_.shared_slots,
             .shared_weight = tier_.shared_weight,
             .takes_padding = tier_.takes_padding != 0,
             .epsilon = tier_.epsilon > 0 ? std::optional(tier_.epsilon) : std::nullopt}};
  }

  std::map<std::string, std::string> versions() const override { return versions_; }

  std::string declines(const RouterView& router, const Batch& shapes) override {
    const rl_router c_router = to_c(router);
    const rl_batch c_batch = to_c(shapes);
    const char* reason = tier_.declines != nullptr ? tier_.declines(tier_.context, &c_router, &c_batch) : nullptr;
    return reason == nullptr ? "" : *reason == '\0' ? "it gives no reason" : reason;
  }

  std::unique_ptr<TierState> prepare(const RouterView& router, void* stream) override {
    auto state = std::make_unique<State>(tier_, to_c(router));
    if (tier_.prepare != nullptr) {
      throw_if(tier_.prepare(tier_.context, &state->router, stream, &state->own));
      state->prepared = true;
    }
    return state;
  }

  size_t workspace_bytes(const RouterView& router, int64_t tokens) override {
    const rl_router c_router = to_c(router);
    return tier_.workspace_bytes != nullptr ? tier_.workspace_bytes(tier_.context, &c_router, tokens) : 0;
  }

  std::vector<int64_t> warm_up(TierState* state, const RouterView& /*router*/, void* stream) override {
    const auto& held = *static_cast<State*>(state);
    if (tier_.warm_up != nullptr) throw_if(tier_.warm_up(tier_.context, held.own, &held.router, stream));
    return warm_up_sizes_;
  }

  void launch(TierState* state, const RouterView& /*router*/, Batch& batch) override {
    const auto& held = *static_cast<State*>(state);
    rl_batch c_batch = to_c(batch);
    throw_if(tier_.launch(tier_.context, held.own, &held.router, &c_batch));
    if (tier_.stage != RL_STAGE_GATE) batch.logits = from_c(c_batch.logits);
    batch.ids = from_c(c_batch.ids);
    batch.weights = from_c(c_batch.weights);
  }

 private:
  struct State : TierState {
    State(const rl_tier& owner, const rl_router& of) : tier(owner), router(of) {}
    State(const State&) = delete;
    State& operator=(const State&) = delete;
    ~State() override {
      if (prepared && tier.release != nullptr) tier.release(tier.context, own);
    }

    const rl_tier& tier;
    rl_router router;
    void* own = nullptr;
    bool prepared = false;
  };

  rl_tier tier_;
  std::unique_ptr<std::string> parameters_;
  std::map<std::string, std::string> versions_, preconditions_;
  std::vector<int64_t> warm_up_sizes_;
};

void require_sound(const rl_tier& tier, const std::string& target) {
  const auto require = [&](bool holds, std::string_view fix) {
    if (!holds) throw bad_input("{} describes itself wrongly: {}", target, fix);
  };
  require(tier.version >= 1, "set tier->version to RL_INTERFACE_VERSION");
  require(tier.launch != nullptr, "set tier->launch");
  require(tier.stage >= RL_DEFAULT && tier.stage <= RL_STAGE_ROUTE, "stage must be one of RL_STAGE_*");
  require(tier.device == RL_DEVICE_CPU || tier.device == RL_DEVICE_GPU, "device must be one of RL_DEVICE_*");
  for (const int32_t dtype :
       {tier.logits_dtype, tier.logits_precision, tier.scores_precision, tier.weights_precision}) {
    require(dtype >= RL_DEFAULT && dtype <= RL_FP32,
            "a type or precision must be RL_BF16, RL_FP16, RL_FP32 or RL_DEFAULT");
  }
  require(tier.shared_slots >= 0 && tier.shared_slots <= max_shared_slots && std::isfinite(tier.shared_weight),
          fmt::format("shared_slots must be from 0 to {}, and shared_weight finite", max_shared_slots));
  require(tier.epsilon >= 0 && tier.epsilon <= max_declared_epsilon,
          fmt::format("epsilon must be from 0 to {}", max_declared_epsilon));
  require(tier.warm_up_count >= 0, "warm_up_count must not be negative");
  for (int i = 0; tier.warm_up_sizes != nullptr && i < tier.warm_up_count; ++i) {
    require(tier.warm_up_sizes[i] >= 0 && tier.warm_up_sizes[i] <= max_batch_size,
            fmt::format("warm-up sizes must be from 0 to {}", max_batch_size));
  }
}

std::unique_ptr<Tier> describe(const std::function<const char*(rl_tier*)>& describe_tier, const std::string& target,
                               const std::string& parameters) {
  auto kept_parameters = std::make_unique<std::string>(parameters);
  WithRoomToGrow<rl_tier> padded{};
  rl_tier& tier = padded.tier;
  tier.host_version = RL_INTERFACE_VERSION;
  tier.has_gpu = gpu::unavailable_reason().empty();
  tier.parameters = kept_parameters->c_str();
  tier.device = RL_DEVICE_GPU;
  tier.logits_dtype = tier.logits_precision = tier.scores_precision = tier.weights_precision = RL_DEFAULT;
  tier.shared_weight = 1;
  if (const char* failure = describe_tier(&tier)) throw bad_input("{}: {}", target, failure);
  require_known_version(target, tier.version, RL_INTERFACE_VERSION);
  const Device device = tier.device == RL_DEVICE_CPU ? Device::cpu : Device::gpu;
  const bool has_stage = tier.stage >= RL_STAGE_LOGITS && tier.stage <= RL_STAGE_ROUTE;
  const auto stage = has_stage ? std::optional(static_cast<Stage>(tier.stage)) : std::nullopt;
  if (tier.unavailable != nullptr) return make_unavailable(device, tier.unavailable, stage);
  require_sound(tier, target);
  if (device == Device::gpu && !gpu::unavailable_reason().empty())
    return make_unavailable(device, gpu::unavailable_reason(), stage);
  return std::make_unique<PluginTier>(tier, std::move(kept_parameters));
}

}  // namespace

std::unique_ptr<Tier> open_library_tier(const std::string& path, const std::string& parameters) {
  const auto entry =
      reinterpret_cast<decltype(&rl_describe_tier)>(plugin_entry(path, "rl_describe_tier", "routerlab/plugin.h"));
  return describe(entry, path, parameters);
}

std::unique_ptr<Tier> open_hosted_tier(rl_tier_opener opener, const std::string& target,
                                       const std::string& parameters) {
  if (opener == nullptr) return make_unavailable(Device::cpu, "it needs Python");
  return describe([&](rl_tier* tier) { return opener(target.c_str(), tier); }, target, parameters);
}

}  // namespace routerlab
