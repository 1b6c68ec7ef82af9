// The layer's part of the pages.
#pragma once

#include "reports/stage_report.h"

namespace routerlab::layer {

const StageReport& layer_report();

}  // namespace routerlab::layer
