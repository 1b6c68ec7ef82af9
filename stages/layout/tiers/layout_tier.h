// What our two layout tiers share.
#pragma once

#include "kernels/layout/layout_tables.h"
#include "runtime/plugins/built_in.h"

namespace routerlab {

class LayoutTier : public Tier {
 public:
  explicit LayoutTier(Device device) : device_(device) {}

  TierInfo info() const override {
    return {.stage = "layout", .device = device_, .other_steps = {"dispatch", "combine"}};
  }
  std::unique_ptr<TierState> prepare(const Resident& problem, int /*copy*/) override {
    return std::make_unique<Rank>(problem.settings());
  }

 protected:
  struct Rank : TierState {
    explicit Rank(const Details& settings);

    ExpertPlacement placed;
    int number = 0;
  };

  static kernels::LayoutTables tables_of(const Batch& batch);

 private:
  Device device_;
};

std::unique_ptr<Tier> make_gpu_layout(TierParameters& parameters);

}  // namespace routerlab
