// Dispatch and combine between ranks that are processes, by a Python tier on torch.distributed (docs/ranks.md).
#pragma once

#include "stages/layer/exchange.h"

namespace routerlab::layer {

// The number of ranks that torchrun started, or 0.
int world_size();

// On every rank. Without torchrun, the tier is unavailable.
TierInfo open_exchange(const std::string& tier);

// Of a tier that is available. Each TierCrash names the rank to blame.
std::unique_ptr<Exchange> process_exchange(const std::string& tier);

}  // namespace routerlab::layer
