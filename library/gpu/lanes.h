// The memory that the library keeps from call to call. It belongs to a lane: calls that the GPU is certain to run one
// after another. A stream's eager calls are a lane. So are the calls of one graph of which each depends on the last,
// since a graph never overlaps itself, on whichever streams it was captured or is replayed.
#pragma once

#include <memory>
#include <mutex>

#include "library/gpu/capture.h"

namespace routerlab::library {

// Unlike a device's number, this changes with cudaDeviceReset, which frees every block.
unsigned long long current_context();

struct Lane;
struct LaneOwner;

// A call's turn in its lane. Other threads wait for theirs, or they could queue a kernel between two of this call's.
class LaneTurn {
 public:
  explicit LaneTurn(cudaStream_t stream);
  ~LaneTurn();
  LaneTurn(const LaneTurn&) = delete;
  LaneTurn& operator=(const LaneTurn&) = delete;

  // Each is null if no more memory can be kept. The mailbox is zero.
  void* mailbox(size_t bytes);
  void* scratch(size_t bytes);

 private:
  cudaStream_t stream_;
  std::shared_ptr<LaneOwner> owner_;
  std::unique_lock<std::mutex> lock_;
  Lane* lane_ = nullptr;
};

}  // namespace routerlab::library
