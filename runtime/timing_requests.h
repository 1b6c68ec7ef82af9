// What the profiler asks of its worker, and what comes back.
#pragma once

#include "core/profile_results.h"
#include "runtime/requests.h"

namespace routerlab {

struct SpanReply {
  std::vector<double> microseconds;
  std::vector<KernelLaunch> kernels;
  bool from_graph = false;
};

// A small router needs so many copies that its chains exceed this. They then need fewer replays, and no priming.
constexpr int long_chain_calls = 512;

}  // namespace routerlab
