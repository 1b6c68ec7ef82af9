// The part of every report that is particular to layout, dispatch and combine.
#pragma once

#include "reports/stage_report.h"

namespace routerlab {

const StageReport& layout_report();

}  // namespace routerlab
