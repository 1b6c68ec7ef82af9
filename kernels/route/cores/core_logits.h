// Logits on CUDA cores, in the order of kernels/route/order/core_order.h, for routers that tensor cores cannot take.
#pragma once

#include "kernels/common/launch.h"

namespace routerlab::kernels {

// Takes any floating types, strides, alignment and batch size, and gives the bits of CpuLogits.
cudaError_t core_logits(const RouterView& router, const View& hidden, const View& logits, const LaunchOptions& options);

}  // namespace routerlab::kernels
