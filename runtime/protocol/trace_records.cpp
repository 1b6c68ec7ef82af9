#include "runtime/protocol/trace_records.h"

#include <algorithm>

#include "core/results/statistics.h"
#include "core/support/error.h"

namespace routerlab {

// A marker waits for all that is ahead of it and lets nothing start early, so starts alone put records in their calls.
std::vector<TracedCall> split_at_markers(std::vector<TraceRecord> records, size_t dropped_records) {
  if (dropped_records > 0) throw NotMeasurable(fmt::format("CUPTI dropped {} records", dropped_records));
  std::ranges::stable_sort(records, {}, &TraceRecord::start);
  std::vector<TracedCall> calls;
  uint64_t call_start = 0;
  const auto microseconds = [](uint64_t from, uint64_t to) { return static_cast<double>(to - from) / 1e3; };
  for (TraceRecord& record : records) {
    if (record.start == 0 || record.end < record.start) throw NotMeasurable("CUPTI returned a record without times");
    if (record.launch.name.find(marker_name) != std::string::npos) {
      calls.emplace_back();
    } else if (!calls.empty()) {
      TracedCall& call = calls.back();
      if (call.kernels.empty()) call_start = record.start;
      call.span_microseconds = std::max(call.span_microseconds, microseconds(call_start, record.end));
      call.times.push_back({microseconds(call_start, record.start), microseconds(record.start, record.end)});
      call.kernels.push_back(std::move(record.launch));
    }
  }
  if (calls.empty()) throw NotMeasurable("CUPTI returned no records: another profiler or a sanitizer may hold it");
  return calls;
}

SpanReply summarize_spans(std::vector<TracedCall> calls, size_t expected) {
  if (calls.size() != expected) throw NotMeasurable("CUPTI lost the records of some calls");
  calls.erase(calls.begin());
  SpanReply reply{.kernels = calls.front().kernels};
  if (reply.kernels.empty()) throw NotMeasurable("it put no work on the stream that it was given");
  for (const TracedCall& call : calls) {
    if (call.kernels != reply.kernels) throw NotMeasurable("its kernels change from call to call");
    reply.microseconds.push_back(call.span_microseconds);
  }
  for (size_t kernel = 0; kernel < reply.kernels.size(); ++kernel) {
    std::vector<double> starts, durations;
    for (const TracedCall& call : calls) {
      starts.push_back(call.times[kernel].start_us);
      durations.push_back(call.times[kernel].duration_us);
    }
    reply.kernel_times.push_back({quantile(starts, 0.5), quantile(durations, 0.5)});
  }
  return reply;
}

}  // namespace routerlab
