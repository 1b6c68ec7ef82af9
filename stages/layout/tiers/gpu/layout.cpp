#include "kernels/layout/layout.h"

#include "core/support/error.h"
#include "kernels/layout/exchange.h"
#include "runtime/worker/gpu/cuda_check.h"
#include "stages/layout/tiers/layout_tier.h"

namespace routerlab {
namespace {

class GpuLayout : public LayoutTier {
 public:
  explicit GpuLayout(int direct_pairs) : LayoutTier(Device::gpu), direct_pairs_(direct_pairs) {}

  size_t workspace_bytes(const Resident& problem, const Batch& shapes) override {
    return shapes.step == "layout" ? kernels::layout_workspace_bytes(Rank(problem.settings()).placed) : 0;
  }

  // One size for each way of sorting.
  std::vector<int64_t> warm_up(TierState* /*state*/) override { return {1, kernels::max_direct_pairs + 1}; }

  void launch(TierState* state, Batch& batch) override {
    gpu::check(launch_step(*static_cast<Rank*>(state), batch), "launching a layout kernel");
  }

 private:
  cudaError_t launch_step(const Rank& rank, const Batch& batch) const {
    const kernels::LaunchOptions options{static_cast<cudaStream_t>(batch.stream), batch.pdl};
    const kernels::LayoutTables tables = tables_of(batch);
    if (batch.step == "layout") {
      return kernels::layout(rank.placed, rank.number, batch["ids"], batch["weights"], tables, batch.workspace, options,
                             direct_pairs_);
    }
    if (batch.step == "dispatch") {
      return kernels::dispatch(batch["hidden"], rank.placed.ranks, tables, batch["packed"],
                               batch["packed_tokens"].row<int32_t>(0), options);
    }
    return kernels::combine(batch["expert_rows"], tables.scatter, batch["weights"], batch["combined"], options);
  }

  int direct_pairs_;
};

}  // namespace

std::unique_ptr<Tier> make_gpu_layout(TierParameters& parameters) {
  const int direct_pairs = parameters.take_integer("direct_pairs").value_or(kernels::usual_direct_pairs);
  if (direct_pairs > kernels::max_direct_pairs)
    throw bad_input("direct_pairs is {}: give at most {}", direct_pairs, kernels::max_direct_pairs);
  return std::make_unique<GpuLayout>(direct_pairs);
}

}  // namespace routerlab
