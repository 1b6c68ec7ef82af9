// What router-verify prints: one screen that ends in the verdict, with the evidence folded.
#pragma once

#include "core/results/verify_results.h"
#include "reports/print/document.h"

namespace routerlab {

Document verify_report(const VerifyResults& results);

}  // namespace routerlab
