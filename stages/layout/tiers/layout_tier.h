// Layout tiers. Ours, a user's library and a Python function all stand behind the C interface.
#pragma once

#include <memory>

#include "kernels/layout/layout_tables.h"
#include "routerlab/layout_plugin.h"
#include "runtime/protocol/layout_requests.h"

extern "C" {

// Like rl_describe_layout, for a tier of the program that hosts the worker.
using rl_layout_opener = const char* (*)(const char* target, rl_layout_tier* tier);

// Python calls this before rl_worker_serve, and with NULL after it.
__attribute__((visibility("default"))) void rl_worker_offer_layouts(rl_layout_opener opener);
}

namespace routerlab {

struct OpenLayoutTier {
  std::string parameters;      // which the tier may still point into
  rl_layout_tier functions{};  // with ours for the steps that it lacks
  LayoutTierInfo info;
};

std::unique_ptr<OpenLayoutTier> open_layout_tier(const std::string& name);

void describe_cpu_layout(rl_layout_tier& tier);
void describe_gpu_layout(rl_layout_tier& tier);

inline View view_of(const rl_matrix& matrix) {
  return {matrix.data, static_cast<DType>(matrix.dtype), matrix.rows, matrix.columns, matrix.stride};
}
ExpertPlacement placement_of(const rl_layout_batch& batch);
kernels::LayoutTables tables_of(const rl_layout_batch& batch);

}  // namespace routerlab
