// The router's part of every report.
#pragma once

#include "reports/stage_report.h"

namespace routerlab {

const StageReport& route_report();

}  // namespace routerlab
