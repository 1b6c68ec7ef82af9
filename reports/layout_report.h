// The reports of router-verify --ep and router-profile --ep.
#pragma once

#include "core/layout_results.h"
#include "reports/document.h"

namespace routerlab {

Document layout_verify_report(const LayoutResults& results);
Document layout_profile_report(const LayoutResults& results);

std::string to_json_text(const LayoutResults& results);

}  // namespace routerlab
