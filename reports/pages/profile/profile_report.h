// What router-profile prints: one table, of the method that matters, with the others folded.
#pragma once

#include "core/results/profile_results.h"
#include "reports/print/document.h"

namespace routerlab {

Document profile_report(const ProfileResults& results);

}  // namespace routerlab
