#pragma once

#include "core/view.h"

namespace routerlab::gpu {

// Part of the name of the kernel that `mark` launches.
constexpr const char* marker_name = "routerlab_marker";

// `to` is fp32.
void widen_rows(const View& from, const View& to);

}  // namespace routerlab::gpu
