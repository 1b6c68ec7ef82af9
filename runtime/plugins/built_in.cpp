#include "runtime/plugins/built_in.h"

#include <algorithm>

#include "core/support/error.h"
#include "core/support/text.h"
#include "runtime/worker/gpu.h"

namespace routerlab {
namespace {

class UnavailableTier : public Tier {
 public:
  explicit UnavailableTier(TierInfo info) : info_(std::move(info)) {}
  TierInfo info() const override { return info_; }
  void launch(TierState* /*state*/, Batch& /*batch*/) override { throw TierCrash(info_.unavailable); }

 private:
  TierInfo info_;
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

std::unique_ptr<Tier> make_unavailable(Device device, std::string reason, std::optional<std::string> step) {
  return std::make_unique<UnavailableTier>(
      TierInfo{.stage = std::move(step), .device = device, .unavailable = std::move(reason)});
}

std::unique_ptr<Tier> make_built_in(std::span<const BuiltIn> tiers, const TierChoice& choice) {
  const auto known = std::ranges::find(tiers, choice.target, [](const BuiltIn& one) { return std::string(one.name); });
  if (known == tiers.end()) throw bad_input("there is no built-in tier '{}'", choice.target);
  if (known->device == Device::gpu && !gpu::unavailable_reason().empty())
    return make_unavailable(Device::gpu, gpu::unavailable_reason(), known->step);
  TierParameters parameters(choice.target, choice.parameters);
  std::unique_ptr<Tier> tier = known->make(parameters);
  parameters.require_all_taken();
  return tier;
}

}  // namespace routerlab
