// What the two C interfaces share: plugin.h for routers, and stage.h for every other stage.
#pragma once

#include "core/support/error.h"
#include "routerlab/plugin.h"
#include "runtime/plugins/built_in.h"
#include "runtime/worker/gpu.h"

namespace routerlab {

// The address of the function that `header` declares. Throws bad_input.
void* plugin_entry(const std::string& path, const char* function, const char* header);

// "mylib=1.2,other=3" or "empty-batch;non-finite=a reason". The text may be null.
std::map<std::string, std::string> parse_pairs(const char* text, char separator);

// Of what `declines` returned.
inline std::string reason_of(const char* text) {
  return text == nullptr ? "" : *text == '\0' ? "it gives no reason" : text;
}

inline void throw_if(const char* failure) {
  if (failure != nullptr) throw TierCrash(failure);
}

// An rl_tier or an rl_stage_tier, as a library or the host has filled it in. It stays where it is, since a plug-in
// may hold on to the pointers that it was given.
template <class CTier>
class Description {
 public:
  explicit Description(TierChoice choice) : choice_(std::move(choice)) {
    tier.has_gpu = gpu::unavailable_reason().empty();
    tier.parameters = choice_.parameters.c_str();
    tier.device = RL_DEVICE_GPU;
  }

  void fill(const char* stage, rl_tier_opener opener, const char* function, const char* header, int version) {
    tier.host_version = version;
    const char* failure = nullptr;
    if (choice_.kind == TierKind::library) {
      failure = reinterpret_cast<const char* (*)(CTier*)>(plugin_entry(choice_.target, function, header))(&tier);
    } else if (opener != nullptr) {
      failure = opener(stage, choice_.target.c_str(), &tier);
    } else {
      tier.unavailable = "it needs Python";
    }
    if (failure != nullptr) throw bad_input("{}: {}", choice_.target, failure);
    if (tier.version > version) {
      throw bad_input("{} was built for version {} of the C interface, and this routerlab has {}: upgrade routerlab",
                      choice_.target, tier.version, version);
    }
    if (tier.unavailable != nullptr) return;
    require(tier.version >= 1,
            fmt::format("set tier->version to RL_{}INTERFACE_VERSION", std::is_same_v<CTier, rl_tier> ? "" : "STAGE_"));
    require(tier.launch != nullptr, "set tier->launch");
    require(tier.device == RL_DEVICE_CPU || tier.device == RL_DEVICE_GPU, "device must be one of RL_DEVICE_*");
    require(tier.warm_up_count >= 0, "warm_up_count must not be negative");
    if (tier.warm_up_sizes != nullptr)
      warm_up_sizes.assign(tier.warm_up_sizes, tier.warm_up_sizes + tier.warm_up_count);
    for (const int64_t size : warm_up_sizes)
      require(size >= 0 && size <= max_batch_size, fmt::format("warm-up sizes must be from 0 to {}", max_batch_size));
    versions = parse_pairs(tier.versions, ',');
    std::erase_if(versions, [](const auto& entry) { return entry.second.empty(); });
    preconditions_ = parse_pairs(tier.preconditions, ';');
  }

  void require(bool holds, std::string_view fix) const {
    if (!holds) throw bad_input("{} describes itself wrongly: {}", choice_.target, fix);
  }

  TierInfo info(std::optional<std::string> step) const {
    const Device device = tier.device == RL_DEVICE_CPU ? Device::cpu : Device::gpu;
    const bool lacks_gpu = tier.unavailable == nullptr && device == Device::gpu;
    return {std::move(step), device, tier.batch_invariant != 0,
            lacks_gpu ? gpu::unavailable_reason() : reason_of(tier.unavailable), preconditions_};
  }

  CTier tier{};
  // A plug-in built for a later version may set members that this one lacks, before its version can be read.
  std::byte room[1024]{};
  std::map<std::string, std::string> versions;
  std::vector<int64_t> warm_up_sizes;

 private:
  TierChoice choice_;
  std::map<std::string, std::string> preconditions_;
};

}  // namespace routerlab
