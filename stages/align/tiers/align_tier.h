// What our two align tiers share.
#pragma once

#include "kernels/align/align_tables.h"
#include "runtime/plugins/built_in.h"

namespace routerlab {

kernels::Alignment alignment_in(const Resident& problem);
kernels::AlignTables align_tables_in(const Batch& batch);

class AlignTier : public Tier {
 public:
  explicit AlignTier(Device device) : device_(device) {}

  TierInfo info() const override { return {.stage = "align", .device = device_}; }
  std::unique_ptr<TierState> prepare(const Resident& problem, int copy) override;

 protected:
  static const kernels::Alignment& alignment_of(const TierState* state);

 private:
  Device device_;
};

std::unique_ptr<Tier> make_gpu_align(TierParameters& parameters);

}  // namespace routerlab
