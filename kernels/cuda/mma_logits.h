// Low-latency logits on tensor cores, in the canonical order. sm_80 and newer.
#pragma once

#include <vector>

#include "kernels/cuda/launch.h"

namespace routerlab::kernels {

// How the work is cut up. It changes the time and never the bits.
struct MmaTiling {
  int experts = 0;  // of one block
  int tokens = 0;   // of one block
  int split = 1;    // blocks of a cluster that share the tile, each with some of H: 1, 2, 4 or 8

  bool operator==(const MmaTiling&) const = default;
};

// Whether hidden states and weights are both bf16 or both fp16.
bool mma_takes(const RouterSpec& spec);

// Every tiling that this router can use on the current device.
std::vector<MmaTiling> mma_tilings(const RouterSpec& spec);

MmaTiling choose_mma_tiling(const RouterSpec& spec, int64_t tokens);

// Rows that are not aligned to 16 bytes take a slow path with the same bits.
cudaError_t mma_logits(const RouterView& router, const View& hidden, const View& logits, const MmaTiling& tiling,
                       const LaunchOptions& options);

}  // namespace routerlab::kernels
