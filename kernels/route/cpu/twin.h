// The bits that `auto` gives on Hopper, computed on a CPU. Every NaN is the GPU's one NaN.
#pragma once

#include "core/model/router_spec.h"

namespace routerlab::kernels {

void twin_logits(const RouterView& router, const View& hidden, const View& logits);

// The gate reads the logits as they are stored, or as fp32 if `logits` is absent. Without `ids` and `weights` there is
// no gate.
void twin_route(const RouterView& router, const View& hidden, const TokenInputs& tokens, const View& logits,
                const View& ids, const View& weights);

void twin_gate(const RouterView& router, const View& logits, const TokenInputs& tokens, const View& ids,
               const View& weights);

}  // namespace routerlab::kernels
