// From a routing to the tables of grouped GEMMs and of expert parallelism. Deterministic. sm_80 and newer.
#pragma once

#include "kernels/common/launch.h"
#include "kernels/layout/layout_tables.h"

namespace routerlab::kernels {

// Up to this many pairs take one launch, whose work grows with their square. More take two.
constexpr int usual_direct_pairs = 3072;
constexpr int max_direct_pairs = 8192;

// For any M. The workspace needs no clearing.
size_t layout_workspace_bytes(const ExpertPlacement& placed);

// `ids` is int32 and `weights` is fp32, both [M, k] and dense. An id outside [0, E) is no expert, and ids may repeat.
// `rank` is the caller's, for the expert map. With M = 0 the counts, the offsets and the map are still written.
cudaError_t layout(const ExpertPlacement& placed, int rank, const View& ids, const View& weights,
                   const LayoutTables& tables, void* workspace, const LaunchOptions& options,
                   int direct_pairs = usual_direct_pairs);

}  // namespace routerlab::kernels
