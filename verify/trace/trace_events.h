// The few events of a torch profiler trace that tell which kernel ran at which batch size.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "core/results/results.h"

namespace routerlab {

constexpr int64_t max_trace_bytes = int64_t{4} << 30;  // once decompressed

struct TraceEvents {
  // A stretch of one host thread's time.
  struct Span {
    int thread = 0;
    double start = 0;
    double end = 0;
    std::optional<int64_t> batch_size;  // absent for a step whose name does not count its tokens
  };
  // A call of the CUDA runtime or driver. All the kernels of a graph share their launch.
  struct Launch {
    int thread = 0;
    double time = 0;
    bool graph = false;
  };
  struct Execution {
    int64_t correlation = 0;
    size_t kernel = 0;  // in `kernels`
  };

  std::vector<Span> steps;                       // annotations of a server's steps, or of the user's
  std::vector<Span> operators;                   // whose recorded input shapes give the batch size
  std::unordered_map<int64_t, Launch> launches;  // by correlation id
  std::vector<KernelLaunch> kernels;             // each name and geometry once
  std::vector<Execution> executions;
};

// Streams a Chrome trace, plain or gzipped. Throws bad_input.
TraceEvents read_trace_events(const std::filesystem::path& path);

}  // namespace routerlab
