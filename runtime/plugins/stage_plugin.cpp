#include "runtime/plugins/stage_plugin.h"

#include <algorithm>

#include "core/model/outputs.h"
#include "core/support/names.h"
#include "routerlab/stage.h"
#include "runtime/plugins/plugin_library.h"

namespace routerlab {
namespace {

rl_tensor to_c(const TensorSpec& spec, const View& view) {
  rl_tensor tensor{spec.name.c_str(), view.data, static_cast<int32_t>(spec.role), static_cast<int32_t>(view.dtype)};
  if (spec.is_packed && view.dtype == DType::uint8) tensor.dtype = RL_UINT8;
  if (spec.shape.columns == 0) return tensor;
  tensor.axes = spec.is_vector ? 1 : 2;
  tensor.shape[0] = spec.is_vector ? view.rows * view.columns : view.rows;
  tensor.strides[0] = spec.is_vector ? 1 : view.stride;
  tensor.shape[1] = view.columns;
  tensor.strides[1] = 1;
  if (spec.last_axis == 0) return tensor;
  tensor.axes = 3;
  tensor.shape[1] /= spec.last_axis;
  tensor.shape[2] = tensor.strides[1] = spec.last_axis;
  tensor.strides[2] = 1;
  return tensor;
}

// The worker checks the shape, once it is a view.
View from_c(const rl_tensor& tensor, const TensorSpec& spec) {
  if (tensor.data == nullptr) return {};
  if (tensor.dtype < RL_BF16 || tensor.dtype > RL_BOOL)
    throw TierCrash(fmt::format("it returned {} of the unknown type {}", spec.name, tensor.dtype));
  if (spec.last_axis > 0) {
    if (tensor.shape[2] != spec.last_axis || (spec.last_axis > 1 && tensor.strides[2] != 1) ||
        (tensor.shape[1] > 1 && tensor.strides[1] != spec.last_axis))
      throw TierCrash(
          fmt::format("it returned {} with gaps, or of another shape: its last two axes must be dense", spec.name));
    return {tensor.data, static_cast<DType>(tensor.dtype), tensor.shape[0], tensor.shape[1] * spec.last_axis,
            tensor.strides[0]};
  }
  if (!spec.is_vector && tensor.shape[1] > 1 && tensor.strides[1] != 1)
    throw TierCrash(fmt::format("it returned {} with gaps within a row: the last stride must be 1", spec.name));
  return {tensor.data, static_cast<DType>(tensor.dtype), tensor.shape[0], spec.is_vector ? 1 : tensor.shape[1],
          tensor.strides[0]};
}

class Settings {
 public:
  explicit Settings(const Details& details) : entries_(details.entries()) {
    for (const auto& [name, value] : entries_) {
      rl_setting& setting =
          all_.emplace_back(rl_setting{name.c_str(), nullptr, details.number(name).value_or(0), RL_FP32});
      if (std::holds_alternative<std::string>(value)) setting.text = std::get<std::string>(value).c_str();
      if (std::holds_alternative<bool>(value)) setting.dtype = RL_BOOL;
      if (std::holds_alternative<int64_t>(value)) setting.dtype = RL_INT64;
    }
  }

  // It points into both, and into this.
  rl_call call(const Batch& batch, std::array<rl_tensor, max_tensors>& tensors) const {
    const Signature& signature = *batch.signature;
    for (size_t i = 0; i < signature.size(); ++i) tensors[i] = to_c(signature[i], batch.views[i]);
    return {.step = batch.step.c_str(),
            .tokens = batch.tokens,
            .tensors = tensors.data(),
            .settings = all_.data(),
            .tensor_count = static_cast<int32_t>(signature.size()),
            .setting_count = static_cast<int32_t>(all_.size()),
            .workspace = batch.workspace,
            .stream = batch.stream,
            .pdl = batch.pdl,
            .verifying = batch.verifying ? (batch.poisoned ? 1 : 2) : 0};
  }

 private:
  std::vector<Details::Entry> entries_;
  std::vector<rl_setting> all_;
};

Details::Entry read_declared(const std::string& key, const std::string& value, const std::string& tier) {
  const std::vector<std::string> types = {"precision", "logits_precision", "scores_precision", "weights_precision",
                                          "logits_dtype"};
  if (std::ranges::count(types, key) > 0) return {key, name_of(parse_float_dtype(value, key + " of " + tier))};
  const double number = parse_number(value).value_or(-1);
  if ((key == "tanh_sigmoid" || key == "defers_scale") && (number == 0 || number == 1)) return {key, number == 1};
  if (key == "epsilon" && number >= 0 && number <= max_declared_epsilon) return {key, number};
  throw bad_input(
      "{} declares {}={}: it may declare a type for {}; 0 or 1 for tanh_sigmoid and defers_scale; and an epsilon up to "
      "{}",
      tier, key, value, join(types, ", "), max_declared_epsilon);
}

struct Prepared : TierState {
  explicit Prepared(const Details& details) : settings(details) {}

  Settings settings;
  std::shared_ptr<void> own;  // what the tier made
};

class StagePlugin : public Tier {
 public:
  StagePlugin(const StageInfo& stage, const TierChoice& choice, rl_tier_opener opener) : described_(choice) {
    described_.tier.stage = stage.name.c_str();
    described_.tier.arguments = stage.arguments.c_str();
    described_.fill(stage.name.c_str(), opener, "rl_describe_stage", "routerlab/stage.h", RL_STAGE_INTERFACE_VERSION);
    const std::string own = tier_.stage != nullptr ? tier_.stage : stage.name;
    described_.require(std::ranges::count(stage.steps, own) > 0, "stage must be one of " + join(stage.steps, ", "));
    for (const auto& [key, value] : parse_pairs(tier_.declarations, ','))
      declaration_ = declaration_.with({read_declared(key, value, choice.target)});
    info_ = described_.info(own);
    const std::map<std::string, std::string> listed = parse_pairs(tier_.steps, ',');
    for (const auto& [step, unused] : listed)
      described_.require(std::ranges::count(stage.steps, step) > 0, "steps may list only " + join(stage.steps, ", "));
    std::ranges::copy_if(stage.steps, std::back_inserter(info_.other_steps),
                         [&](const std::string& step) { return step != own && listed.contains(step); });
  }

  TierInfo info() const override { return info_; }
  std::map<std::string, std::string> versions() const override { return described_.versions; }

  Terms terms(const Resident& problem, const Case& /*which*/) const override {
    Signature signature = problem.signature();
    for (TensorSpec& spec : signature) {
      const std::string wanted = declaration_.text(spec.name + "_dtype");
      if (spec.role == Role::input && !wanted.empty()) spec.shape.dtype = parse_float_dtype(wanted, spec.name);
    }
    return {signature, declaration_};
  }

  std::string declines(const Resident& problem, const Batch& shapes) override {
    return reason_of(ask(tier_.declines, problem, shapes));
  }

  size_t workspace_bytes(const Resident& problem, const Batch& shapes) override {
    return ask(tier_.workspace_bytes, problem, shapes);
  }

  std::unique_ptr<TierState> prepare(const Resident& problem, int copy) override {
    auto state = std::make_unique<Prepared>(problem.settings());
    if (tier_.prepare == nullptr) return state;
    const Signature& signature = problem.signature();
    Batch batch{.step = info_.stage.value_or(""), .signature = &signature, .stream = stream_of(problem.device())};
    for (size_t i = 0; i < signature.size(); ++i)
      batch.views[i] = is_constant(signature[i].role) ? problem.constant(signature[i].name, copy) : signature[i].shape;
    const rl_call call = state->settings.call(batch, tensors_);
    void* own = nullptr;
    throw_if(tier_.prepare(tier_.context, &call, &own));
    state->own.reset(own, [release = tier_.release, context = tier_.context](void* prepared) {
      if (release != nullptr) release(context, prepared);
    });
    synchronize(problem.device());  // its launches may go to another stream
    return state;
  }

  std::vector<int64_t> warm_up(TierState* state) override {
    return described_.warm_up_sizes.empty() ? Tier::warm_up(state) : described_.warm_up_sizes;
  }

  void launch(TierState* state, Batch& batch) override {
    const auto& prepared = *static_cast<Prepared*>(state);
    rl_call call = prepared.settings.call(batch, tensors_);
    call.prepared = prepared.own.get();
    throw_if(tier_.launch(tier_.context, &call));
    for (size_t i = 0; const TensorSpec& spec : *batch.signature) {
      if (is_result(spec.role)) batch.views[i] = from_c(tensors_[i], spec);
      ++i;
    }
  }

 private:
  template <class Answer>
  Answer ask(Answer (*function)(void*, const rl_call*), const Resident& problem, const Batch& shapes) {
    const Settings settings(problem.settings());
    const rl_call call = settings.call(shapes, tensors_);
    return function != nullptr ? function(tier_.context, &call) : Answer{};
  }

  Description<rl_stage_tier> described_;
  const rl_stage_tier& tier_ = described_.tier;
  TierInfo info_;
  Details declaration_;
  std::array<rl_tensor, max_tensors> tensors_{};
};

}  // namespace

std::unique_ptr<Tier> open_stage_tier(const StageInfo& stage, std::span<const BuiltIn> built_in,
                                      const TierChoice& choice, rl_tier_opener opener) {
  if (choice.kind == TierKind::built_in) return make_built_in(built_in, choice);
  return std::make_unique<StagePlugin>(stage, choice, opener);
}

}  // namespace routerlab
