// The baselines: F.linear's call, and the same with fp32 logits. With mixed types the second widens both operands, as
// serving engines do. Each has a tuned form, which times cuBLASLt's algorithms where the plain one takes its word.
#include <numeric>
#include <tuple>

#include "core/support/names.h"
#include "runtime/worker/gpu/cublas_plan.h"
#include "runtime/worker/gpu/helper_kernels.h"
#include "runtime/worker/memory.h"
#include "stages/route/tiers/route_tier.h"

namespace routerlab {
namespace {

// A warm-up has thousands of batch sizes, so they share the search of the next of 1, 2, 3, 4, 6, 8, 12 and so on.
int64_t searched_size(int64_t tokens) {
  constexpr int64_t largest = 16384;
  const auto step = std::max<int64_t>(static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(tokens))) / 2, 1);
  return std::min((tokens + step - 1) / step * step, largest);
}

struct CublasForm {
  bool fp32_logits = false;
  bool tuned = false;
};

class CublasTier : public RouteTier {
 public:
  explicit CublasTier(CublasForm form) : form_(form) {}

  TierInfo info() const override { return {"logits", Device::gpu, false}; }
  // Its kernels for rows that are not multiples of 16 bytes add the bias to a product that is already rounded.
  Contract contract(const RouterSpec& spec) const override {
    return {.logits_dtype = logits_dtype(spec),
            .declaration = {.rounds_before_bias = spec.has_bias && !form_.fp32_logits}};
  }

  std::string declines(const RouterView& router, const RouteBatch& shapes) override {
    const RouterSpec& spec = router.spec;
    if (!form_.fp32_logits && mixed(spec)) {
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
  DType logits_dtype(const RouterSpec& spec) const { return form_.fp32_logits ? DType::fp32 : spec.input_dtype; }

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

  // `declines` is asked about every batch size before it is launched, so no search falls within a capture.
  const CublasPlan& plan(const RouterView& router, const RouteBatch& batch) {
    if (!handle_) handle_ = make_cublas_handle();
    if (router.spec != planned_spec_) plans_.clear();
    planned_spec_ = router.spec;
    const View hidden = operand(batch.hidden, router.spec);
    const auto [entry, is_new] =
        plans_.try_emplace({batch.tokens, hidden.stride, alignment_of(hidden)}, handle_.get(), hidden,
                           operand(router.weight, router.spec), batch.logits, router.spec.has_bias);
    if (is_new && form_.tuned) tune(entry->second, router, hidden);
    return entry->second;
  }

  void tune(CublasPlan& plan, const RouterView& router, const View& hidden) {
    const RouterSpec& spec = router.spec;
    const int64_t tokens = searched_size(hidden.rows);
    const View searched = dense(hidden.dtype, tokens, spec.hidden);
    if (alignment_of(hidden) < alignment_of(searched)) return;  // the winner may need what these rows lack
    const Product product{tokens, spec.hidden, spec.experts, hidden.dtype, spec.has_bias};
    if (!quickest_.contains(product)) {
      quickest_[product] = quickest_algorithm(handle_.get(), searched, operand(router.weight, spec),
                                              dense(logits_dtype(spec), tokens, spec.experts), spec.has_bias);
    }
    if (const std::optional<CublasAlgorithm>& quickest = quickest_[product]) plan.adopt(*quickest);
  }

  using Product = std::tuple<int64_t, int, int, DType, bool>;  // M, H, E, the operands' type, and whether it has a bias

  CublasForm form_;
  CublasHandle handle_;
  RouterSpec planned_spec_;
  std::map<std::tuple<int64_t, int64_t, uint32_t>, CublasPlan> plans_;  // by batch size, row stride and alignment
  std::map<Product, std::optional<CublasAlgorithm>>
      quickest_;  // it outlives the plans, so that a product keeps its bits
};

std::unique_ptr<Tier> cublas_tier(CublasForm form) { return adapted(std::make_unique<CublasTier>(form)); }

}  // namespace

std::unique_ptr<Tier> make_cublas(TierParameters& /*parameters*/) { return cublas_tier({}); }
std::unique_ptr<Tier> make_cublas_fp32(TierParameters& /*parameters*/) { return cublas_tier({.fp32_logits = true}); }
std::unique_ptr<Tier> make_cublas_tuned(TierParameters& /*parameters*/) { return cublas_tier({.tuned = true}); }
std::unique_ptr<Tier> make_cublas_fp32_tuned(TierParameters& /*parameters*/) {
  return cublas_tier({.fp32_logits = true, .tuned = true});
}

}  // namespace routerlab
