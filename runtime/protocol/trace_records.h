// From CUPTI's records to calls. It needs no GPU.
#pragma once

#include "runtime/protocol/timing_requests.h"

namespace routerlab {

// Part of the name of the kernel that sets one call apart from the next.
constexpr const char* marker_name = "routerlab_marker";

// A kernel, memset or memcpy. Times are in nanoseconds.
struct TraceRecord {
  KernelLaunch launch;
  uint64_t start = 0;
  uint64_t end = 0;
};

struct TracedCall {
  std::vector<KernelLaunch> kernels;
  std::vector<KernelTime> times;
  double span_microseconds = 0;
};

// What ran after each marker. Throws NotMeasurable if the records cannot be trusted.
std::vector<TracedCall> split_at_markers(std::vector<TraceRecord> records, size_t dropped_records);

// Leaves out the first call, which warms the inputs. Throws NotMeasurable unless there are `expected`, all alike.
SpanReply summarize_spans(std::vector<TracedCall> calls, size_t expected);

}  // namespace routerlab
