#include "runtime/plugins/built_in.h"

#include "core/support/error.h"
#include "core/support/text.h"
#include "runtime/worker/gpu.h"

namespace routerlab {
namespace {

class UnavailableTier : public Tier {
 public:
  explicit UnavailableTier(TierInfo info) : info_(std::move(info)) {}
  TierInfo info() const override { return info_; }
  Contract contract(const RouterSpec& /*spec*/) const override { return {}; }
  void launch(TierState* /*state*/, const RouterView& /*router*/, Batch& /*batch*/) override {
    throw TierCrash(info_.unavailable);
  }

 private:
  TierInfo info_;
};

using Factory = std::unique_ptr<Tier> (*)(TierParameters&);

struct Entry {
  const char* name;
  Stage stage;
  Device device;
  Factory factory;
};

constexpr Entry entries[] = {
#define CPU_TIER(name, stage, factory, description) {name, Stage::stage, Device::cpu, factory},
#ifdef ROUTERLAB_HAS_CUDA
#define GPU_TIER(name, stage, factory, description) {name, Stage::stage, Device::gpu, factory},
#else
#define GPU_TIER(name, stage, factory, description) {name, Stage::stage, Device::gpu, nullptr},
#endif
#include "stages/route/tiers/registry.def"
};

}  // namespace

TierParameters::TierParameters(std::string tier, const std::string& text) : tier_(std::move(tier)) {
  if (text.empty()) return;
  for (const std::string& pair : split(text, '&')) {
    const size_t equals = pair.find('=');
    if (equals == std::string::npos) throw bad_input("write the parameter '{}' of {} as key=value", pair, tier_);
    values_[pair.substr(0, equals)] = pair.substr(equals + 1);
  }
}

std::optional<std::string> TierParameters::take_text(const std::string& key) {
  known_.push_back(key);
  const auto node = values_.extract(key);
  return node ? std::optional(node.mapped()) : std::nullopt;
}

std::optional<int> TierParameters::take_integer(const std::string& key) {
  const std::optional<std::string> text = take_text(key);
  if (!text) return std::nullopt;
  const auto value = parse_integer(*text);
  if (!value || *value < 0 || *value > INT32_MAX) {
    throw bad_input("the parameter {} of {} is '{}': it must be a whole number", key, tier_, *text);
  }
  return static_cast<int>(*value);
}

void TierParameters::require_all_taken() const {
  if (values_.empty()) return;
  throw bad_input("the tier {} has no parameter '{}': it takes {}", tier_, values_.begin()->first,
                  known_.empty() ? "none" : join(known_, ", "));
}

std::unique_ptr<Tier> make_unavailable(Device device, std::string reason, std::optional<Stage> stage) {
  return std::make_unique<UnavailableTier>(
      TierInfo{.stage = stage, .device = device, .unavailable = std::move(reason)});
}

std::unique_ptr<Tier> make_built_in(const std::string& name, const std::string& parameters) {
  for (const Entry& entry : entries) {
    if (entry.name != name) continue;
    if (entry.device == Device::gpu && !gpu::unavailable_reason().empty()) {
      return make_unavailable(Device::gpu, gpu::unavailable_reason(), entry.stage);
    }
    TierParameters parsed(name, parameters);
    std::unique_ptr<Tier> tier = entry.factory(parsed);
    parsed.require_all_taken();
    return tier;
  }
  throw bad_input("there is no built-in tier '{}'", name);
}

}  // namespace routerlab
