// The baselines: F.linear's call, and the same with fp32 logits. With mixed types the second widens both operands, as
// serving engines do.
#include <numeric>
#include <tuple>

#include "core/support/names.h"
#include "runtime/worker/gpu/cublas_plan.h"
#include "runtime/worker/gpu/helper_kernels.h"
#include "runtime/worker/memory.h"
#include "stages/route/tiers/route_tier.h"

namespace routerlab {
namespace {

class CublasTier : public RouteTier {
 public:
  explicit CublasTier(bool fp32_logits) : fp32_logits_(fp32_logits) {}

  TierInfo info() const override { return {"logits", Device::gpu, false}; }
  // Its kernels for rows that are not multiples of 16 bytes add the bias to a product that is already rounded.
  Contract contract(const RouterSpec& spec) const override {
    return {.logits_dtype = logits_dtype(spec), .declaration = {.rounds_before_bias = spec.has_bias && !fp32_logits_}};
  }

  std::string declines(const RouterView& router, const RouteBatch& shapes) override {
    const RouterSpec& spec = router.spec;
    if (!fp32_logits_ && mixed(spec)) {
      return fmt::format("takes one type, not {} states with {} weights", name_of(spec.input_dtype),
                         name_of(spec.weight_dtype));
    }
    if (spec.has_bias && logits_dtype(spec) != DType::fp32 && spec.bias_dtype != logits_dtype(spec)) {
      return fmt::format("would have to round the {} bias to {}", name_of(spec.bias_dtype),
                         name_of(logits_dtype(spec)));
    }
    if (shapes.tokens > 0 && !plan(router, shapes).has_algorithm()) return "cuBLASLt has no algorithm for this shape";
    return {};
  }

  std::unique_ptr<TierState> prepare(const RouterView& router, void* /*stream*/) override {
    auto state = std::make_unique<State>();
    if (mixed(router.spec)) state->weight = widened(router.weight);
    if (router.bias && logits_dtype(router.spec) == DType::fp32) state->bias = widened(router.bias);
    return state;
  }

  size_t workspace_bytes(const RouterView& router, int64_t tokens) override {
    return cublas_workspace_bytes + (widens_hidden(router.spec) ? tokens * router.spec.hidden * sizeof(float) : 0);
  }

  // Its heuristic may pick a new kernel at any size.
  std::vector<int64_t> warm_up(TierState* /*state*/, const RouterView& /*router*/, void* /*stream*/) override {
    std::vector<int64_t> sizes(8192);
    std::iota(sizes.begin(), sizes.end(), 1);
    return sizes;
  }

  void launch(TierState* state, const RouterView& router, RouteBatch& batch) override {
    if (batch.tokens == 0) return;
    const auto& own = *static_cast<State*>(state);
    View hidden = operand(batch.hidden, router.spec);
    if (widens_hidden(router.spec)) {
      hidden.data = static_cast<std::byte*>(batch.workspace) + cublas_workspace_bytes;
      gpu::widen_rows(batch.hidden, hidden);
    }
    plan(router, batch)
        .run(hidden.data, (own.weight.view() ? own.weight.view() : router.weight).data,
             (own.bias.view() ? own.bias.view() : router.bias).data, batch.logits.data, batch.workspace, batch.stream);
  }

 private:
  struct State : TierState {
    Buffer weight, bias;  // only where the router's own have the wrong type
  };

  static bool mixed(const RouterSpec& spec) { return spec.input_dtype != spec.weight_dtype; }
  static bool widens_hidden(const RouterSpec& spec) { return mixed(spec) && spec.input_dtype != DType::fp32; }
  DType logits_dtype(const RouterSpec& spec) const { return fp32_logits_ ? DType::fp32 : spec.input_dtype; }

  static View operand(const View& view, const RouterSpec& spec) {
    return mixed(spec) && view.dtype != DType::fp32 ? View{nullptr, DType::fp32, view.rows, view.columns, view.columns}
                                                    : view;
  }

  static Buffer widened(const View& view) {
    if (view.dtype == DType::fp32) return {};
    Buffer buffer(Device::gpu, DType::fp32, view.rows, view.columns);
    gpu::widen_rows(view, buffer.view());
    return buffer;
  }

  const CublasPlan& plan(const RouterView& router, const RouteBatch& batch) {
    if (!handle_) handle_ = make_cublas_handle();
    if (router.spec != planned_spec_) plans_.clear();
    planned_spec_ = router.spec;
    const View hidden = operand(batch.hidden, router.spec);
    return plans_
        .try_emplace({batch.tokens, hidden.stride, alignment_of(hidden)}, handle_.get(), hidden,
                     operand(router.weight, router.spec), batch.logits, router.spec.has_bias)
        .first->second;
  }

  bool fp32_logits_;
  CublasHandle handle_;
  RouterSpec planned_spec_;
  std::map<std::tuple<int64_t, int64_t, uint32_t>, CublasPlan> plans_;  // by batch size, row stride and alignment
};

}  // namespace

std::unique_ptr<Tier> make_cublas(TierParameters& /*parameters*/) {
  return adapted(std::make_unique<CublasTier>(false));
}
std::unique_ptr<Tier> make_cublas_fp32(TierParameters& /*parameters*/) {
  return adapted(std::make_unique<CublasTier>(true));
}

}  // namespace routerlab
