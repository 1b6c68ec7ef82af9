#include "stages/prologue/tiers/prologue_tier.h"

#include "core/results/json.h"
#include "kernels/align/cpu_align.h"
#include "kernels/norm/cpu_norm.h"
#include "kernels/route/cpu/twin.h"
#include "runtime/plugins/stage_plugin.h"
#include "stages/align/tables.h"
#include "stages/prologue/info.h"
#include "stages/route/tiers/route_tier.h"

namespace routerlab {
namespace {

class CpuPrologue : public OwnPrologue {
 public:
  explicit CpuPrologue(TierParameters& parameters) : OwnPrologue(Device::cpu, parameters) {}

  void launch(TierState* state, Batch& batch) override {
    const Steps steps = steps_of(state, batch);
    kernels::cpu_norm(steps.norm);
    kernels::twin_route(steps.router, steps.norm.x, steps.tokens, steps.logits, batch["ids"], batch["weights"]);
    if (steps.alignment.block_size != 0) kernels::cpu_align(steps.alignment, batch["ids"], steps.tables);
  }
};

std::unique_ptr<Tier> make_cpu_prologue(TierParameters& parameters) {
  return std::make_unique<CpuPrologue>(parameters);
}

// Gives any tier of the stage the tables for its batch size, and the logits in their type.
class WithTables : public Tier {
 public:
  explicit WithTables(std::unique_ptr<Tier> tier) : tier_(std::move(tier)) {}

  TierInfo info() const override { return tier_->info(); }
  std::map<std::string, std::string> versions() const override { return tier_->versions(); }

  Terms terms(const Resident& problem, const Case& which) const override {
    Terms terms = tier_->terms(problem, which);
    const Details& declared = terms.declaration;
    const bool takes_padding =
        declared.number("gate/takes_padding").value_or(declared.number("takes_padding").value_or(0)) == 1;
    std::erase_if(terms.signature, [&](const TensorSpec& spec) { return spec.name == "is_padding" && !takes_padding; });
    for (TensorSpec& spec : terms.signature) {
      const std::string own = declared.text("logits_dtype");
      if (spec.name == "logits")
        spec.shape.dtype = own.empty() ? which.settings.dtypes.at("logits") : parse_float_dtype(own, "logits_dtype");
    }
    std::ranges::move(align::offered_tables(align::shape_in(problem.settings(), which.batch_size)),
                      std::back_inserter(terms.signature));
    return terms;
  }

  std::string declines(const Resident& problem, const Batch& shapes) override {
    return tier_->declines(problem, shapes);
  }
  size_t workspace_bytes(const Resident& problem, const Batch& shapes) override {
    return tier_->workspace_bytes(problem, shapes);
  }
  std::unique_ptr<TierState> prepare(const Resident& problem, int copy) override {
    return tier_->prepare(problem, copy);
  }
  std::vector<int64_t> warm_up(TierState* state) override { return tier_->warm_up(state); }

  void launch(TierState* state, Batch& batch) override {
    tier_->launch(state, batch);
    for (const char* name : {"x", "ids", "weights"}) {
      if (!batch[name]) throw TierCrash(fmt::format("it returned no {}, and a prologue must", name));
    }
  }

 private:
  std::unique_ptr<Tier> tier_;
};

constexpr BuiltIn built_in[] = {{gpu_prologue_name, "prologue", Device::gpu, WITH_CUDA(make_gpu_prologue)},
                                {cpu_prologue_name, "prologue", Device::cpu, make_cpu_prologue}};

std::unique_ptr<Tier> open_prologue(const TierChoice& choice, rl_tier_opener opener) {
  if (choice.target == chain_target) return std::make_unique<WithTables>(make_chain(choice.parameters, opener));
  if (find_registered(choice.target) != nullptr && find_registered(choice.target, &prologue_info()) == nullptr)
    throw bad_input("{} does only a part of the prologue: chain it with others, as in norm+auto+align", choice.target);
  return std::make_unique<WithTables>(open_stage_tier(prologue_info(), built_in, choice, opener));
}

}  // namespace

Problem routers_part(const Resident& whole) {
  Problem part{.settings = Details::of(whole.settings().json().at("router"))};
  for (TensorSpec spec : whole.signature()) {
    if (std::ranges::count(std::array{"residual", "gain", "expert_map", "ids", "weights"}, spec.name) > 0) continue;
    if (spec.name == "x") spec = {.name = "hidden", .shape = spec.shape, .strided = true, .label = "hidden states"};
    spec.strided |= spec.name == "logits";
    // A gate's first input is what the step before hands it.
    part.tensors.insert(spec.name == "logits" ? part.tensors.begin() + 1 : part.tensors.end(), spec);
  }
  return part;
}

OwnPrologue::OwnPrologue(Device device, TierParameters& parameters)
    : device_(device), tables_(take_table_choice(parameters, true)) {}

Terms OwnPrologue::terms(const Resident& problem, const Case& /*which*/) const {
  return {problem.signature(), pack(gate_contract.declaration)};
}

std::unique_ptr<TierState> OwnPrologue::prepare(const Resident& problem, int copy) {
  const auto number = [&](const char* name) { return static_cast<float>(problem.settings().number(name).value()); };
  auto steps = std::make_unique<Steps>();
  steps->norm = {{}, {}, problem.constant("gain", copy), number("epsilon"), number("gain_offset"), number("scale")};
  const Problem part = routers_part(problem);
  steps->router = router_of(Resident(problem, part), copy);
  if (tables_ != TableChoice::none) steps->alignment = alignment_in(problem);
  return steps;
}

OwnPrologue::Steps OwnPrologue::steps_of(const TierState* state, Batch& batch) const {
  if (batch["logits"].dtype == DType::fp32) *batch.find("logits") = {};
  drop_other_tables(batch, tables_);
  Steps steps = *static_cast<const Steps*>(state);
  steps.norm.x = batch["x"];
  steps.norm.residual = batch["residual"];
  steps.tokens = {batch["token_ids"].row<int32_t>(0), batch["is_padding"].row<uint8_t>(0),
                  batch["given_ids"].row<int32_t>(0)};
  steps.logits = batch["logits"];
  steps.tables = align_tables_in(batch);
  return steps;
}

StageTiers prologue_tiers() { return {prologue_info(), open_prologue}; }

}  // namespace routerlab
