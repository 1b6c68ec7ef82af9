// Logits to expert ids and weights in one kernel, for every routing rule. sm_80 and newer.
#pragma once

#include "kernels/common/launch.h"

namespace routerlab::kernels {

// `ids` is int32 and `weights` is fp32, both [M, k]. Experts are listed by falling rank, and a tie goes to the lower
// id. A row gets id -1 and weight 0 if it is padding, if its token id is outside the hash table, if the table or the
// given ids list anything but experts, or if one of its experts has no replica.
// With `discards_logits`, which must be fp32, they may be garbage afterwards, so that the L2 need not write them to
// memory.
cudaError_t gate(const RouterView& router, const View& logits, const TokenInputs& tokens, const View& ids,
                 const View& weights, const LaunchOptions& options, bool discards_logits = false);

}  // namespace routerlab::kernels
