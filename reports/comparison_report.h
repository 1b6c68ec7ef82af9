// What router-report compare prints.
#pragma once

#include "reports/comparison.h"
#include "reports/document.h"

namespace routerlab {

Document comparison_report(const Comparison& comparison);

}  // namespace routerlab
