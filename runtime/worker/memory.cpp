#include "runtime/worker/memory.h"

#include <algorithm>

#include "core/error.h"
#include "runtime/worker/gpu.h"

namespace routerlab {
namespace {

constexpr int64_t alignment = 256;
constexpr int guard_byte = 0xA5;
// Wide enough that a kernel which rounds M up to its tile lands in the band, and not in other memory.
constexpr int64_t guard_rows = 128;

int64_t guard_bytes(const View& view) { return (guard_rows * view.stride_bytes() / alignment + 1) * alignment; }

}  // namespace

void fill(Device device, const View& view, int byte) {
  const int64_t bytes = view.rows * view.stride_bytes();
  if (!view || bytes == 0) return;
  if (device == Device::gpu) return gpu::fill(view.data, byte, bytes);
  memset(view.data, byte, bytes);
}

void copy(Device device, const View& to, const View& from) {
  if (!from || from.rows == 0) return;
  if (device == Device::gpu) return gpu::copy(to, from);
  for (int64_t row = 0; row < from.rows; ++row) memcpy(to.row(row), from.row(row), from.row_bytes());
}

void synchronize(Device device) {
  if (device == Device::gpu) gpu::synchronize();
}

void* stream_of(Device device) { return device == Device::gpu ? gpu::stream() : nullptr; }

Matrix download(Device device, const View& view) {
  if (!view) return {};
  Matrix matrix(view.dtype, view.rows, view.columns);
  copy(device, matrix.view(), view);
  synchronize(device);
  return matrix;
}

Buffer::Buffer(Device device, DType dtype, int64_t rows, int64_t columns, int64_t stride)
    : view_{nullptr, dtype, rows, columns, std::max(stride, columns)} {
  const size_t bytes = (rows * view_.stride_bytes() / alignment + 1) * alignment;
  if (device == Device::gpu) {
    memory_ = {gpu::allocate(bytes), gpu::release};
  } else {
    memory_ = {std::aligned_alloc(alignment, bytes), std::free};
    if (!memory_) throw machine_unable("there is no room for {} MB more: use smaller batch sizes", bytes >> 20);
  }
  view_.data = memory_.get();
}

Buffer::Buffer(Device device, const Matrix& contents) {
  if (!contents) return;
  *this = Buffer(device, contents.dtype(), contents.rows(), contents.columns());
  copy(device, view_, contents.view());
  synchronize(device);
}

GuardedBuffer::GuardedBuffer(Device device, const View& shape) : device_(device), view_(shape) {
  if (shape.columns == 0) return;
  bytes_ = Buffer(device, DType::uint8, 2 * guard_bytes(shape) + shape.rows * shape.stride_bytes(), 1);
  fill(device, bytes_.view(), guard_byte);
  view_.data = bytes_.view().row(guard_bytes(shape));
}

void GuardedBuffer::find_overruns(std::string_view name, std::vector<std::string>& overruns) const {
  if (!view_) return;
  const int64_t band = guard_bytes(view_);
  for (const bool after : {false, true}) {
    const Matrix held = download(device_, bytes_.view().slice(after ? bytes_.view().rows - band : 0, band));
    const auto changed = std::count_if(held.bytes().begin(), held.bytes().end(),
                                       [](std::byte value) { return value != std::byte{guard_byte}; });
    if (changed > 0) {
      overruns.push_back(fmt::format("it wrote {} bytes {} of its {} buffer", changed,
                                     after ? "past the end" : "before the start", name));
    }
  }
}

}  // namespace routerlab
