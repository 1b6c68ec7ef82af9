// From ids to the block-aligned tables, in the stable order. sm_80 and newer.
#pragma once

#include "kernels/align/align_tables.h"
#include "kernels/common/launch.h"

namespace routerlab::kernels {

// Up to this many pairs take one launch and no workspace. More take two.
constexpr int one_launch_pairs = 8192;

// For any M. The workspace is aligned to 16 bytes, and needs no clearing.
size_t align_workspace_bytes(int experts);

// `ids` is [M, k], and ids may repeat. With M = 0 the tables are still written.
// Arguments that do not pass can_align give cudaErrorInvalidValue.
cudaError_t align(const Alignment& alignment, const View& ids, const AlignTables& tables, void* workspace,
                  const LaunchOptions& options);

}  // namespace routerlab::kernels
