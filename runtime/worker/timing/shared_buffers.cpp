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

const Places& SharedBuffers::places(Device device, const std::string& name, const View& contents, int count,
                                    bool filled) {
  const Key key{device, name, contents.dtype, contents.rows, contents.columns, contents.stride, count, filled};
  const auto [entry, is_new] = places_.try_emplace(key, device, contents, count);
  for (int index = 0; is_new && filled && index < count; ++index) copy(device, entry->second.at(index), contents);
  return entry->second;
}

}  // namespace routerlab
