// The inputs and outputs that all timed calls of one batch size use. On a GPU whose L2 has a near and a far half, where
// a buffer lies changes a short kernel's time. So tiers share their buffers, and each chain takes several in turn.
#pragma once

#include <tuple>

#include "runtime/plugins/tier.h"
#include "runtime/worker/memory.h"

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
  enum class Role { source, input, logits, ids, weights };

  // Each of the `count` places starts as a copy of `contents`.
  const Places& filled(Device device, Role role, const View& contents, int count);
  // Points the outputs of `batch` at place `index`.
  void place_outputs(Device device, Batch& batch, int index, int count);

 private:
  using Key = std::tuple<Device, Role, DType, int64_t, int64_t, int64_t, int>;
  static Key key_of(Device device, Role role, const View& like, int count);

  std::map<Key, Places> places_;
};

}  // namespace routerlab
