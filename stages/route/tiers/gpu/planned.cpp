// The tiers of the canonical order. Each is kernels::route, with a narrower or wider choice of plans.
#include <fmt/core.h>

#include <set>

#include "kernels/route/order/bf16_terms.h"
#include "kernels/route/plan/plan_estimate.h"
#include "kernels/route/plan/tuning_table.h"
#include "kernels/route/route.h"
#include "stages/route/tiers/gpu/kernel_tier.h"
#include "stages/route/tiers/plan_choice.h"

namespace routerlab {
namespace {

using kernels::Plan;
using kernels::PlanKernel;

enum class Types { any, tensor_cores, sixteen_bits, fp32_weights };

struct Family {
  const char* stage;
  Types types;
  std::optional<PlanKernel> kernel;
};

std::string declined_types(Types types, const RouterSpec& spec) {
  const bool on_tensor_cores = canonical::on_tensor_cores(spec.input_dtype, spec.weight_dtype);
  const bool wide = spec.weight_dtype == DType::fp32;
  const bool takes = types == Types::any ||
                     (on_tensor_cores && (types == Types::tensor_cores || wide == (types == Types::fp32_weights)));
  if (takes) return {};
  return fmt::format("takes {}, not {} states with {} weights",
                     types == Types::sixteen_bits   ? "bf16 or fp16 throughout"
                     : types == Types::fp32_weights ? "bf16 states with fp32 weights"
                                                    : "bf16 or fp16 throughout, or bf16 states with fp32 weights",
                     name_of(spec.input_dtype), name_of(spec.weight_dtype));
}

class PlannedTier : public KernelTier {
 public:
  PlannedTier(const Family& family, std::optional<Plan> fixed, bool router_may_change)
      : KernelTier(family.stage), family_(family), fixed_(fixed), router_may_change_(router_may_change) {}

  Contract contract(const RouterSpec& /*spec*/) const override { return routes() ? gate_contract : Contract{}; }

  std::string declines(const RouterView& router, const RouteBatch& shapes) override {
    const RouterSpec& spec = router.spec;
    if (std::string reason = declined_types(family_.types, spec); !reason.empty()) return reason;
    const kernels::PlanDevice device = kernels::plan_device();
    if (family_.kernel == PlanKernel::wgmma && !device.has_wgmma) return "needs a Hopper GPU, and a build for sm_90a";
    if (family_.kernel == PlanKernel::wgmma && (spec.hidden % 8 != 0 || shapes.hidden.stride_bytes() % 16 != 0)) {
      return "takes rows that are aligned to 16 bytes";
    }
    if (fixed_ && !kernels::plan_fits(*fixed_, kernels::plan_case(spec, shapes.tokens, routes()), device)) {
      return fmt::format("the plan {} does not fit this router, batch size and GPU", kernels::plan_name(*fixed_));
    }
    return {};
  }

  size_t workspace_bytes(const RouterView& router, int64_t tokens) override {
    return kernels::route_workspace_bytes(router.spec, tokens);
  }

  // CUDA loads each kernel at its first launch. A plan's gate changes once at most, so its first and last batch sizes
  // reach all its kernels.
  std::vector<int64_t> warm_up(TierState* /*state*/, const RouterView& router, void* /*stream*/) override {
    constexpr int64_t largest = 16384;
    std::set<int64_t> sizes = {1, largest};
    for (int64_t last = 1; last < largest; last = kernels::rounded_batch_size(last + 1)) {
      if (plan(router.spec, last) != plan(router.spec, last + 1)) sizes.insert({last, last + 1});
    }
    return {sizes.begin(), sizes.end()};
  }

  void launch(TierState* /*state*/, const RouterView& router, RouteBatch& batch) override {
    kernels::RouteBuffers buffers{batch.hidden, batch.logits, batch.ids, batch.weights, batch.inputs};
    buffers.use_workspace(batch.workspace, workspace_bytes(router, batch.tokens));
    const Plan chosen = plan(router.spec, batch.tokens);
    RouterView launched = router;
    launched.may_change = router_may_change_;
    gpu::check(kernels::route(launched, buffers, chosen, options_of(batch)), "launching a planned kernel");
  }

 private:
  bool routes() const { return std::string_view(family_.stage) == "route"; }

  Plan plan(const RouterSpec& spec, int64_t tokens) const {
    if (fixed_) return *fixed_;
    return kernels::active_tuning_table().choose(kernels::plan_case(spec, tokens, routes()), kernels::plan_device(),
                                                 family_.kernel);
  }

  Family family_;
  std::optional<Plan> fixed_;
  bool router_may_change_;
};

std::unique_ptr<Tier> make_planned(const Family& family, TierParameters& parameters) {
  const PlanChoice choice = take_plan_choice(parameters, family.kernel);
  return adapted(std::make_unique<PlannedTier>(family, choice.fixed, choice.constants_may_change));
}

}  // namespace

std::unique_ptr<Tier> make_mma(TierParameters& parameters) {
  return make_planned({"logits", Types::sixteen_bits, PlanKernel::mma}, parameters);
}

std::unique_ptr<Tier> make_wgmma(TierParameters& parameters) {
  return make_planned({"route", Types::tensor_cores, PlanKernel::wgmma}, parameters);
}

std::unique_ptr<Tier> make_bf16x3(TierParameters& parameters) {
  return make_planned({"logits", Types::fp32_weights, std::nullopt}, parameters);
}

std::unique_ptr<Tier> make_fused(TierParameters& parameters) {
  return make_planned({"route", Types::tensor_cores, PlanKernel::fused}, parameters);
}

std::unique_ptr<Tier> make_auto(TierParameters& parameters) {
  return make_planned({"route", Types::any, std::nullopt}, parameters);
}

std::unique_ptr<Tier> make_auto_logits(TierParameters& parameters) {
  return make_planned({"logits", Types::any, std::nullopt}, parameters);
}

}  // namespace routerlab
