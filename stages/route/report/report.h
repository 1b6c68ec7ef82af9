// The router's part of every report.
#pragma once

#include "reports/stage_report.h"

namespace routerlab {

const StageReport& route_report();

// Without --logits-dtype. The results of a verification name the type only if it is another.
inline DType usual_logits_dtype(const RouterSpec& spec) { return spec.hidden == 0 ? spec.input_dtype : DType::fp32; }

}  // namespace routerlab
