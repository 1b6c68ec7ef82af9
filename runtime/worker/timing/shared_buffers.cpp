#include "runtime/worker/timing/shared_buffers.h"

namespace routerlab {
namespace {

constexpr int64_t page_bytes = 4096;
// A kernel that rounds M up to its tile must not spoil the next buffer.
constexpr int64_t spare_rows = 128;

}  // namespace

Places::Places(Device device, const View& like, int count)
    : shape_(like),
      bytes_(device, DType::uint8, count,
             ((like.rows + spare_rows) * like.stride_bytes() / page_bytes + 1) * page_bytes) {}

View Places::at(int index) const {
  View view = shape_;
  view.data = bytes_.view().row(index);
  return view;
}

SharedBuffers::Key SharedBuffers::key_of(Device device, Role role, const View& like, int count) {
  return {device, role, like.dtype, like.rows, like.columns, like.stride, count};
}

const Places& SharedBuffers::filled(Device device, Role role, const View& contents, int count) {
  const auto [entry, is_new] = places_.try_emplace(key_of(device, role, contents, count), device, contents, count);
  for (int index = 0; is_new && index < count; ++index) copy(device, entry->second.at(index), contents);
  return entry->second;
}

void SharedBuffers::place_outputs(Device device, Batch& batch, int index, int count) {
  const auto place = [&](Role role, View& view) {
    if (view)
      view = places_.try_emplace(key_of(device, role, view, count), device, view, count).first->second.at(index);
  };
  if (batch.hidden) place(Role::logits, batch.logits);  // a gate reads them
  place(Role::ids, batch.ids);
  place(Role::weights, batch.weights);
}

}  // namespace routerlab
