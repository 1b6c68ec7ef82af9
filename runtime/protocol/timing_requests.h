// What the profiler asks of its worker, and what comes back.
#pragma once

#include "core/results/profile_results.h"
#include "runtime/protocol/requests.h"

namespace routerlab {

// Calls in one timed chain. Large batches need fewer to hide the chain's own start.
constexpr int most_chain_calls = 128;
constexpr int chain_calls(int64_t batch_size) { return batch_size < 2048 ? most_chain_calls : 48; }

struct TimedCase {
  Case which;
  Method method = Method::behind_producer;
  bool cold_weights = true;
  bool empty_kernel = false;  // in place of the tier, for the floor
};

struct Replay {
  double microseconds = 0;  // for one call
  double clock_mhz = 0;     // 0 on a CPU
};

struct SpanReply {
  std::vector<double> microseconds;
  std::vector<KernelLaunch> kernels;
  std::vector<KernelTime> kernel_times;
  bool from_graph = false;
};

// Signs that the GPU is shared.
struct GpuWatch {
  double longest_pause_us = 0;  // of a kernel that only reads the time
  int processes = 0;            // with ours; 0 if unknown
  double rated_mhz = 0;
};

}  // namespace routerlab
