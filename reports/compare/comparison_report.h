// What router-report compare prints.
#pragma once

#include "reports/compare/comparison.h"
#include "reports/print/document.h"

namespace routerlab {

Document comparison_report(const Comparison& comparison);

}  // namespace routerlab
