// What --svg draws.
#pragma once

#include "reports/stage_report.h"

namespace routerlab {

// Latency against M for each step, a roofline where ceilings were measured, and the stage's own.
std::vector<Picture> pictures_of(const ProfileResults& results);

// For each fixture, which batch sizes give a tier the same bits.
std::vector<Picture> pictures_of(const VerifyResults& results);

}  // namespace routerlab
