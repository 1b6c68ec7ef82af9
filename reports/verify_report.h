// What router-verify prints: one screen that ends in the verdict, with the evidence folded.
#pragma once

#include "core/verify_results.h"
#include "reports/document.h"

namespace routerlab {

Document verify_report(const VerifyResults& results);

}  // namespace routerlab
