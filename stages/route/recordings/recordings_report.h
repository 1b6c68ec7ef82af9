#pragma once

#include "reports/print/document.h"
#include "stages/route/recordings/recording_comparison.h"

namespace routerlab {

Document recordings_report(const RecordingComparison& comparison);
std::string to_json_text(const RecordingComparison& comparison);

}  // namespace routerlab
