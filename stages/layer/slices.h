// Ranks as slices of one device. The layout's tiers pack and add the rows, and nothing is sent.
#pragma once

#include "stages/layer/exchange.h"
#include "stages/layer/steps.h"

namespace routerlab::layer {

// A fault is thrown, as `steps` throws it, and never returned. Nothing is timed.
std::unique_ptr<Exchange> slices_of(WorkerClient& worker, const Layer& layer, Steps& steps);

}  // namespace routerlab::layer
