#include "library/gpu/loan.h"

#include <algorithm>
#include <bit>

#include "library/gpu/cuda_check.h"
#include "library/gpu/lanes.h"

namespace routerlab::library {
namespace {

struct Lender {
  std::mutex mutex;
  std::list<LentBlock> returned;
};

// Never destroyed, since CUDA may be gone by then.
Lender& lender() {
  static auto* const only = new Lender;
  return *only;
}

}  // namespace

Loan::Loan(cudaStream_t stream, size_t bytes) : stream_(stream) {
  // A graph needs its memory for as long as it lives, so only its lane can serve.
  if (capture_point(stream)) check(cudaErrorMemoryAllocation, "allocating memory for the graph");
  const RelaxedCapture relaxed;
  LentBlock wanted{current_context(), std::bit_ceil(bytes)};
  check(cudaStreamGetId(stream, &wanted.last_stream), "looking at the stream");
  {
    const std::lock_guard lock(lender().mutex);
    const auto free = std::ranges::find_if(lender().returned, [&](const LentBlock& block) {
      return block.context == wanted.context && block.bytes == wanted.bytes &&
             (block.last_stream == wanted.last_stream || succeeded(cudaEventQuery(block.call_ended)));
    });
    if (free != lender().returned.end()) {
      free->last_stream = wanted.last_stream;
      held_.splice(held_.end(), lender().returned, free);
      return;
    }
  }
  check(cudaEventCreateWithFlags(&wanted.call_ended, cudaEventDisableTiming), "making an event");
  const cudaError_t status = cudaMalloc(&wanted.data, wanted.bytes);
  if (status != cudaSuccess) cudaEventDestroy(wanted.call_ended);
  check(status, "allocating scratch memory");
  held_.push_back(wanted);
}

Loan::~Loan() {
  if (!succeeded(cudaEventRecord(held_.front().call_ended, stream_))) return;  // then nobody can tell when it is free
  const std::lock_guard lock(lender().mutex);
  lender().returned.splice(lender().returned.end(), held_);
}

}  // namespace routerlab::library
