// Whether the GPU was throttled or shared while it was timed.
#pragma once

#include "runtime/protocol/timing_requests.h"

namespace routerlab {

// What was seen during the rounds of one batch size.
struct GpuObservation {
  int64_t batch_size = 0;
  std::vector<double> clocks_mhz;  // one for each replay
  GpuWatch watch;
};

// Fills in the run's clock, and adds its warnings.
void add_interference(ProfileRun& run, const std::vector<GpuObservation>& observations);

}  // namespace routerlab
