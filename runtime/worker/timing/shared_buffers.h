// The inputs and outputs that all timed calls of one batch size use. On a GPU whose L2 has a near and a far half, where
// a buffer lies changes a short kernel's time. So tiers share their buffers, and each chain takes several in turn.
#pragma once

#include <tuple>

#include "runtime/worker/memory.h"
#include "runtime/worker/tier.h"

namespace routerlab {

// Places for one matrix.
class Places {
 public:
  Places(Device device, const View& like, int count);
  View at(int index) const;

 private:
  View shape_;
  Buffer bytes_;  // a place to a row
};

class SharedBuffers {
 public:
  // Each of the `count` places starts as a copy of `contents`, if they are to be `filled`.
  const Places& places(Device device, const std::string& name, const View& contents, int count, bool filled);

 private:
  using Key = std::tuple<Device, std::string, DType, int64_t, int64_t, int64_t, int, bool>;

  std::map<Key, Places> places_;
};

}  // namespace routerlab
