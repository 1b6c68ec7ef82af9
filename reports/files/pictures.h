// What --svg draws.
#pragma once

#include "core/results/profile_results.h"
#include "core/results/verify_results.h"

namespace routerlab {

struct Picture {
  std::string file_name;  // safe on any system, and unlike the others'
  std::string svg;
};

// Latency against M for each stage, and a roofline where ceilings were measured.
std::vector<Picture> pictures_of(const ProfileResults& results);

// For each fixture, which batch sizes give a tier the same bits.
std::vector<Picture> pictures_of(const VerifyResults& results);

}  // namespace routerlab
