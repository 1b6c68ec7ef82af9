// The one order of additions that every batch-invariant logits kernel follows (docs/kernels.md).
//
//   block: 16 neighbouring columns, added to the running sum by one tensor-core instruction
//   slice: 8 blocks, chained from zero
//   part:  neighbouring slices, added left to right in fp32 from zero; there are 8 parts, and late ones may be empty
//   logit: the parts, added left to right in fp32 from zero; then the bias
#pragma once

#include "core/tensor/dtype.h"

namespace routerlab::canonical {

constexpr int block_columns = 16;
constexpr int slice_blocks = 8;
constexpr int slice_columns = block_columns * slice_blocks;
constexpr int parts = 8;

ROUTERLAB_HOST_DEVICE constexpr int slices(int hidden) { return (hidden + slice_columns - 1) / slice_columns; }
ROUTERLAB_HOST_DEVICE constexpr int slices_per_part(int hidden) { return (slices(hidden) + parts - 1) / parts; }

}  // namespace routerlab::canonical
