// What router-profile prints: a table of times for each method and stage.
#pragma once

#include "core/profile_results.h"
#include "reports/document.h"

namespace routerlab {

Document profile_report(const ProfileResults& results);

}  // namespace routerlab
