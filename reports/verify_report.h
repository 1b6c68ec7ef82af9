// What router-verify prints: verdicts first, then the evidence.
#pragma once

#include "core/verify_results.h"
#include "reports/document.h"

namespace routerlab {

Document verify_report(const VerifyResults& results);

}  // namespace routerlab
