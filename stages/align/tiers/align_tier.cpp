#include "stages/align/tiers/align_tier.h"

#include "core/support/error.h"
#include "kernels/align/cpu_align.h"
#include "runtime/plugins/stage_plugin.h"
#include "stages/align/info.h"
#include "stages/align/tables.h"

namespace routerlab {
namespace {

struct Settings : TierState {
  kernels::Alignment alignment;
};

class CpuAlign : public AlignTier {
 public:
  explicit CpuAlign(TierParameters& parameters) : AlignTier(Device::cpu, parameters) {}

  void launch(TierState* state, Batch& batch) override {
    kernels::cpu_align(alignment_of(state), batch["ids"], chosen_tables(batch));
  }
};

std::unique_ptr<Tier> make_cpu_align(TierParameters& parameters) { return std::make_unique<CpuAlign>(parameters); }

constexpr BuiltIn built_in[] = {{gpu_align_name, align_step, Device::gpu, WITH_CUDA(make_gpu_align)},
                                {cpu_align_name, align_step, Device::cpu, make_cpu_align}};

}  // namespace

kernels::Alignment alignment_in(const Resident& problem) {
  const auto number = [&](const char* name) { return static_cast<int>(problem.settings().number(name).value()); };
  return {number("experts"), number("block_size"), problem.constant("expert_map").row<int32_t>(0)};
}

std::unique_ptr<TierState> AlignTier::prepare(const Resident& problem, int /*copy*/) {
  auto settings = std::make_unique<Settings>();
  settings->alignment = alignment_in(problem);
  return settings;
}

const kernels::Alignment& AlignTier::alignment_of(const TierState* state) {
  return static_cast<const Settings*>(state)->alignment;
}

kernels::AlignTables align_tables_in(const Batch& batch) {
  const auto table = [&](const char* name) {
    return kernels::AlignTable{batch[name].row<int32_t>(0), batch[name].rows};
  };
  return {.sorted_token_ids = table("sorted_token_ids"),
          .expert_ids = table("expert_ids"),
          .block_pid_map = table("block_pid_map"),
          .token_offs_pad = table("token_offs_pad").data,
          .num_tokens_post_pad = table("num_tokens_post_pad").data};
}

TableChoice take_table_choice(TierParameters& parameters, bool has_other_work) {
  const std::string text = parameters.take_text("tables").value_or("all");
  if (text == "all") return TableChoice::all;
  if (text == "blocks") return TableChoice::blocks;
  if (text == "no" && has_other_work) return TableChoice::none;
  throw bad_input("the parameter tables cannot be '{}': use {}", text,
                  has_other_work ? "all, blocks or no" : "all or blocks");
}

void drop_other_tables(Batch& batch, TableChoice choice) {
  for (const char* name : align::table_names) {
    const bool is_of_ogs =
        name == std::string_view(align::token_offs_pad) || name == std::string_view(align::block_pid_map);
    if (choice == TableChoice::none || (choice == TableChoice::blocks && is_of_ogs)) *batch.find(name) = {};
  }
}

kernels::AlignTables AlignTier::chosen_tables(Batch& batch) const {
  drop_other_tables(batch, tables_);
  return align_tables_in(batch);
}

StageTiers align_tiers() {
  return {align_info(), [](const TierChoice& choice, rl_tier_opener opener) {
            return open_stage_tier(align_info(), built_in, choice, opener);
          }};
}

}  // namespace routerlab
