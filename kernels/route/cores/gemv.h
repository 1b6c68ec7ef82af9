// Logits of a few tokens on CUDA cores, one block for each expert. sm_80 and newer.
//
// A token's bits do not depend on the batch size, but they are not those of the canonical order.
#pragma once

#include "kernels/common/launch.h"

namespace routerlab::kernels {

// An expert's weights must fit the registers of one block.
constexpr int max_gemv_hidden = 16384;

constexpr int max_gemv_tokens(DType weight) { return weight == DType::fp32 ? 32 : 16; }

// Whether the weights are fp32, or of the hidden states' type.
constexpr bool gemv_takes(DType input, DType weight) {
  return is_float(input) && (weight == DType::fp32 || weight == input);
}

// Rows that are not aligned to 16 bytes take a slow path with the same bits.
cudaError_t gemv(const RouterView& router, const View& hidden, const View& logits, const LaunchOptions& options);

}  // namespace routerlab::kernels
