#pragma once

#include "core/recording_comparison.h"
#include "reports/document.h"

namespace routerlab {

Document recordings_report(const RecordingComparison& comparison);

}  // namespace routerlab
