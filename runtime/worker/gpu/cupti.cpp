// CUPTI, used as one session for the life of the process and with its own clock: 13.0 has faults with later sessions
// and with timestamp callbacks.
#include <cupti.h>
#include <cxxabi.h>

#include <algorithm>
#include <atomic>
#include <mutex>

#include "core/support/error.h"
#include "runtime/worker/timing/gpu_timing.h"

namespace routerlab::gpu {
namespace {

// Records grow at their ends from version to version. These hold all that is read here, from CUDA 12.0 on.
using KernelRecord = CUpti_ActivityKernel9;
using MemsetRecord = CUpti_ActivityMemset4;
using MemcpyRecord = CUpti_ActivityMemcpy5;

constexpr std::array traced_kinds = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMSET,
                                     CUPTI_ACTIVITY_KIND_MEMCPY};
constexpr size_t buffer_bytes = size_t{4} << 20;

// Buffers come back on a thread of CUPTI's.
std::mutex collected_lock;
std::vector<TraceRecord> collected;
size_t dropped_records = 0;

void check_cupti(CUptiResult status, const char* doing) {
  if (status == CUPTI_SUCCESS) return;
  if (status == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED) {
    throw NotMeasurable("CUPTI is busy: run without Nsight, compute-sanitizer or the torch profiler");
  }
  const char* name = "an unknown error";
  cuptiGetResultString(status, &name);
  throw NotMeasurable(fmt::format("CUPTI gave {} while {}", name, doing));
}

std::string demangled(const char* name) {
  if (name == nullptr) return "unnamed";
  const std::unique_ptr<char, decltype(&free)> readable(abi::__cxa_demangle(name, nullptr, nullptr, nullptr), &free);
  // A plain C name such as "f" would pass for a type's.
  return readable && std::string_view(name).starts_with("_Z") ? readable.get() : name;
}

void collect(const CUpti_Activity* record) {
  if (record->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
    const auto* kernel = reinterpret_cast<const KernelRecord*>(record);
    collected.push_back({{demangled(kernel->name),
                          {kernel->gridX, kernel->gridY, kernel->gridZ},
                          {kernel->blockX, kernel->blockY, kernel->blockZ},
                          kernel->registersPerThread,
                          kernel->staticSharedMemory + kernel->dynamicSharedMemory},
                         kernel->start,
                         kernel->end});
  } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMSET) {
    const auto* fill = reinterpret_cast<const MemsetRecord*>(record);
    collected.push_back({{"memset"}, fill->start, fill->end});
  } else if (record->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
    const auto* copy = reinterpret_cast<const MemcpyRecord*>(record);
    collected.push_back({{"memcpy"}, copy->start, copy->end});
  }
}

void CUPTIAPI lend_buffer(uint8_t** buffer, size_t* size, size_t* max_records) {
  *buffer = static_cast<uint8_t*>(std::calloc(buffer_bytes, 1));
  *size = *buffer != nullptr ? buffer_bytes : 0;
  *max_records = 0;
}

void CUPTIAPI take_buffer(CUcontext context, uint32_t stream_id, uint8_t* buffer, size_t /*size*/, size_t valid_bytes) {
  const std::lock_guard<std::mutex> guard(collected_lock);
  CUpti_Activity* record = nullptr;
  while (cuptiActivityGetNextRecord(buffer, valid_bytes, &record) == CUPTI_SUCCESS) collect(record);
  size_t dropped = 0;
  if (cuptiActivityGetNumDroppedRecords(context, stream_id, &dropped) == CUPTI_SUCCESS) dropped_records += dropped;
  std::free(buffer);
}

class Tracing {
 public:
  Tracing() {
    // Each time, since torch's profiler may have put its own in between.
    check_cupti(cuptiActivityRegisterCallbacks(lend_buffer, take_buffer), "starting");
    for (const CUpti_ActivityKind kind : traced_kinds) check_cupti(cuptiActivityEnable(kind), "starting");
  }
  ~Tracing() {
    for (const CUpti_ActivityKind kind : traced_kinds) cuptiActivityDisable(kind);
    cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED);
  }
  Tracing(const Tracing&) = delete;
  Tracing& operator=(const Tracing&) = delete;
};

void CUPTIAPI count_load(void* count, CUpti_CallbackDomain /*domain*/, CUpti_CallbackId /*id*/, const void* /*data*/) {
  ++*static_cast<std::atomic<int>*>(count);
}

}  // namespace

std::vector<TracedCall> trace(const std::function<void()>& work) {
  synchronize();
  {
    const std::lock_guard<std::mutex> guard(collected_lock);
    collected.clear();
    dropped_records = 0;
  }
  {
    const Tracing tracing;
    work();
    synchronize();
    check_cupti(cuptiActivityFlushAll(0), "flushing");
  }
  const std::lock_guard<std::mutex> guard(collected_lock);
  return split_at_markers(std::move(collected), dropped_records);
}

int count_module_loads(const std::function<void()>& work) {
  static std::atomic<int> loads = 0;
  static CUpti_SubscriberHandle subscriber = nullptr;
  if (subscriber == nullptr) check_cupti(cuptiSubscribe(&subscriber, count_load, &loads), "subscribing");
  check_cupti(cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_RESOURCE, CUPTI_CBID_RESOURCE_MODULE_LOADED),
              "subscribing");
  const int before = loads;
  work();
  return loads - before;
}

}  // namespace routerlab::gpu
