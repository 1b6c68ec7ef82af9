// The reports of router-verify --ep and router-profile --ep.
#pragma once

#include "reports/print/document.h"
#include "stages/layout/results.h"

namespace routerlab {

Document layout_verify_report(const LayoutResults& results);
Document layout_profile_report(const LayoutResults& results);

std::string to_json_text(const LayoutResults& results);

}  // namespace routerlab
