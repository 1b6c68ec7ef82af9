// What our two align tiers share.
#pragma once

#include "kernels/align/align_tables.h"
#include "runtime/plugins/built_in.h"

namespace routerlab {

kernels::Alignment alignment_in(const Resident& problem);
kernels::AlignTables align_tables_in(const Batch& batch);

// The parameter `tables`: all five, the three of moe_align_block_size, or none if the tier has other work.
enum class TableChoice { all, blocks, none };
TableChoice take_table_choice(TierParameters& parameters, bool has_other_work);
void drop_other_tables(Batch& batch, TableChoice choice);

class AlignTier : public Tier {
 public:
  AlignTier(Device device, TierParameters& parameters)
      : device_(device), tables_(take_table_choice(parameters, false)) {}

  TierInfo info() const override { return {.stage = "align", .device = device_}; }
  std::unique_ptr<TierState> prepare(const Resident& problem, int copy) override;

 protected:
  static const kernels::Alignment& alignment_of(const TierState* state);
  kernels::AlignTables chosen_tables(Batch& batch) const;

 private:
  Device device_;
  TableChoice tables_;
};

std::unique_ptr<Tier> make_gpu_align(TierParameters& parameters);

}  // namespace routerlab
