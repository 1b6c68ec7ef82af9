// What router-report recordings prints and writes.
#pragma once

#include "reports/print/document.h"
#include "stages/route/recordings/recording_comparison.h"

namespace routerlab {

Document recordings_report(const Disagreement& all);
std::string to_json_text(const Disagreement& all);

// In SVG: the share of tokens that flip, by layer and position, with each layer's causes beside it.
std::string flips_picture(const Disagreement& all);

}  // namespace routerlab
