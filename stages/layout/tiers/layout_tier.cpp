#include "stages/layout/tiers/layout_tier.h"

#include <functional>

#include "core/support/error.h"
#include "kernels/layout/cpu_layout.h"
#include "runtime/plugins/built_in.h"
#include "runtime/plugins/plugin_library.h"
#include "runtime/worker/gpu.h"

namespace routerlab {
namespace {

rl_layout_opener host_opener = nullptr;

void describe_built_in(bool on_gpu, rl_layout_tier& tier) {
  tier.version = RL_LAYOUT_INTERFACE_VERSION;
  if (!on_gpu) return describe_cpu_layout(tier);
#ifdef ROUTERLAB_HAS_CUDA
  describe_gpu_layout(tier);
#else
  tier.unavailable = gpu::unavailable_reason().c_str();
#endif
}

const char* describe(const TierChoice& choice, rl_layout_tier& tier) {
  if (choice.kind == TierKind::built_in) {
    describe_built_in(choice.target == gpu_layout_name, tier);
    return nullptr;
  }
  if (choice.kind == TierKind::library) {
    void* entry = plugin_entry(choice.target, "rl_describe_layout", "routerlab/layout_plugin.h");
    return reinterpret_cast<decltype(&rl_describe_layout)>(entry)(&tier);
  }
  if (host_opener != nullptr) return host_opener(choice.target.c_str(), &tier);
  tier.unavailable = "it needs Python 3.10 or newer with torch: install them, or set ROUTERLAB_PYTHON";
  return nullptr;
}

void require_sound(const rl_layout_tier& tier, const std::string& target) {
  const auto require = [&](bool holds, std::string_view fix) {
    if (!holds) throw bad_input("{} describes itself wrongly: {}", target, fix);
  };
  require(tier.version >= 1, "set tier->version to RL_LAYOUT_INTERFACE_VERSION");
  require(tier.layout != nullptr, "set tier->layout");
  require(tier.device == RL_DEVICE_CPU || tier.device == RL_DEVICE_GPU, "device must be one of RL_DEVICE_*");
}

void lend_missing_steps(OpenLayoutTier& open) {
  rl_layout_tier ours{.parameters = ""};
  describe_built_in(open.info.device == Device::gpu, ours);
  rl_layout_tier& tier = open.functions;
  open.info.steps = {LayoutStep::layout};
  if (tier.dispatch != nullptr) open.info.steps.push_back(LayoutStep::dispatch);
  if (tier.combine != nullptr) open.info.steps.push_back(LayoutStep::combine);
  // Neither of ours reads its context.
  if (tier.dispatch == nullptr) tier.dispatch = ours.dispatch;
  if (tier.combine == nullptr) tier.combine = ours.combine;
}

}  // namespace

std::unique_ptr<OpenLayoutTier> open_layout_tier(const std::string& name) {
  const TierChoice choice = parse_layout_tier(name);
  auto open = std::make_unique<OpenLayoutTier>();
  open->parameters = choice.parameters;
  WithRoomToGrow<rl_layout_tier> padded{};
  rl_layout_tier& tier = padded.tier;
  tier.host_version = RL_LAYOUT_INTERFACE_VERSION;
  tier.has_gpu = gpu::unavailable_reason().empty();
  tier.parameters = open->parameters.c_str();
  tier.device = RL_DEVICE_GPU;
  if (const char* failure = describe(choice, tier)) throw bad_input("{}: {}", choice.target, failure);
  require_known_version(choice.target, tier.version, RL_LAYOUT_INTERFACE_VERSION);

  open->functions = tier;
  LayoutTierInfo& info = open->info;
  info.device = tier.device == RL_DEVICE_CPU ? Device::cpu : Device::gpu;
  if (tier.unavailable != nullptr) {
    info.unavailable = *tier.unavailable == '\0' ? "it gives no reason" : tier.unavailable;
    return open;
  }
  require_sound(tier, choice.target);
  if (info.device == Device::gpu) info.unavailable = gpu::unavailable_reason();
  info.versions = parse_versions(tier.versions);
  lend_missing_steps(*open);
  return open;
}

void describe_cpu_layout(rl_layout_tier& tier) {
  TierParameters(cpu_layout_name, tier.parameters).require_all_taken();
  tier.device = RL_DEVICE_CPU;
  tier.layout = [](void* /*context*/, rl_layout_batch* batch) -> const char* {
    kernels::cpu_layout(placement_of(*batch), batch->rank, view_of(batch->ids), view_of(batch->weights),
                        tables_of(*batch));
    return nullptr;
  };
  tier.dispatch = [](void* /*context*/, rl_layout_batch* batch) -> const char* {
    kernels::cpu_dispatch(view_of(batch->hidden), batch->ranks, tables_of(*batch), view_of(batch->packed),
                          static_cast<int32_t*>(batch->packed_tokens.data));
    return nullptr;
  };
  tier.combine = [](void* /*context*/, rl_layout_batch* batch) -> const char* {
    kernels::cpu_combine(view_of(batch->expert_rows), tables_of(*batch).scatter, view_of(batch->weights),
                         view_of(batch->combined));
    return nullptr;
  };
}

ExpertPlacement placement_of(const rl_layout_batch& batch) {
  return {batch.experts, batch.ranks, static_cast<Placement>(batch.placement)};
}

kernels::LayoutTables tables_of(const rl_layout_batch& batch) {
  const auto integers = [](const rl_matrix& table) { return static_cast<int32_t*>(table.data); };
  return {.histogram = integers(batch.histogram),
          .offsets = integers(batch.offsets),
          .gather = integers(batch.gather),
          .scatter = integers(batch.scatter),
          .gate_scales = static_cast<float*>(batch.gate_scales.data),
          .tokens_per_rank = integers(batch.tokens_per_rank),
          .token_in_rank = static_cast<uint8_t*>(batch.token_in_rank.data),
          .expert_map = integers(batch.expert_map)};
}

}  // namespace routerlab

void rl_worker_offer_layouts(rl_layout_opener opener) { routerlab::host_opener = opener; }
