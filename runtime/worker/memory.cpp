#include "runtime/worker/memory.h"

#include <algorithm>
#include <bit>
#include <deque>

#include "core/support/error.h"
#include "runtime/worker/gpu.h"
#include "runtime/worker/stress.h"

namespace routerlab {
namespace {

constexpr int64_t alignment = 256;
constexpr int guard_byte = 0xA5;
// Wide enough that a kernel which rounds M up to its tile lands in the band, and not in other memory.
constexpr int64_t guard_rows = 128;

size_t bytes_for(const View& view) { return (view.rows * view.stride_bytes() / alignment + 1) * alignment; }

// All work is on one stream, so what is queued for a block's last owner ends before the next one's begins.
struct Spares {
  static constexpr size_t largest_block = size_t{64} << 20;
  static constexpr size_t most_bytes = size_t{512} << 20;

  bool wanted = false;
  size_t bytes = 0;
  std::multimap<size_t, void*> blocks;
} spares;

std::deque<Buffer> retired;

void* take_gpu_memory(size_t bytes) {
  const auto block = spares.blocks.extract(bytes);
  if (!block) return gpu::allocate(bytes);
  spares.bytes -= bytes;
  return block.mapped();
}

void return_gpu_memory(void* memory, size_t bytes) {
  if (!spares.wanted || bytes > Spares::largest_block || spares.bytes + bytes > Spares::most_bytes)
    return gpu::release(memory);
  spares.blocks.emplace(bytes, memory);
  spares.bytes += bytes;
}

}  // namespace

SpareMemory::SpareMemory() { spares.wanted = true; }

void retire(Buffer buffer) {
  constexpr size_t most_buffers = 160;  // more than the probes' routers have
  if (!buffer.view()) return;
  retired.push_back(std::move(buffer));
  size_t bytes = 0;
  for (const Buffer& held : retired) bytes += bytes_for(held.view());
  for (; retired.size() > most_buffers || bytes > Spares::most_bytes / 2; retired.pop_front())
    bytes -= bytes_for(retired.front().view());
}

SpareMemory::~SpareMemory() {
  retired.clear();
  for (const auto& [bytes, memory] : std::exchange(spares, {}).blocks) gpu::release(memory);
}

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
  size_t bytes = bytes_for(view_);
  if (device == Device::gpu) {
    if (bytes <= Spares::largest_block) bytes = std::bit_ceil(bytes);
    memory_ = {take_gpu_memory(bytes), {return_gpu_memory, bytes}};
  } else {
    memory_ = {std::aligned_alloc(alignment, bytes),
               {[](void* memory, size_t /*bytes*/) { std::free(memory); }, bytes}};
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

Buffer Buffer::mapped(DType dtype, int64_t rows, int64_t columns) {
  Buffer buffer;
  buffer.view_ = {nullptr, dtype, rows, columns, columns};
  buffer.memory_ = {gpu::allocate_mapped(bytes_for(buffer.view_)),
                    {[](void* memory, size_t /*bytes*/) { gpu::release_mapped(memory); }, 0}};
  buffer.view_.data = buffer.memory_.get();
  return buffer;
}

GuardedBuffer::GuardedBuffer(Device device, const View& shape, Role role, int64_t offset, bool mapped)
    : device_(device), byte_(is_fed(role) ? nan_byte : guard_byte), view_(shape) {
  if (shape.columns == 0) return;
  // An input is as aligned as the allocation itself, for any tile's liking.
  const int64_t unit = is_fed(role) ? 64 * alignment : alignment;
  band_ = (is_result(role) ? guard_rows * shape.row_bytes() / unit + 1 : 1) * unit;
  const int64_t start = band_ + offset * size_of(shape.dtype);
  const int64_t bytes = start + shape.rows * shape.stride_bytes() + band_;
  bytes_ = mapped ? Buffer::mapped(DType::uint8, bytes, 1) : Buffer(device, DType::uint8, bytes, 1);
  view_.data = bytes_.view().row(start);
  // The host never has to find pages for a vast gap that nothing touches.
  const bool vast_gaps = device == Device::cpu && shape.stride - shape.columns > (1 << 20);
  fill(device, bytes_.view().slice(0, vast_gaps ? start : bytes), byte_);
  if (vast_gaps) fill(device, bytes_.view().slice(bytes - band_, band_), byte_);
}

void GuardedBuffer::find_overruns(std::string_view name, std::vector<std::string>& overruns) const {
  if (!view_) return;
  for (const bool after : {false, true}) {
    const Matrix held = download(device_, bytes_.view().slice(after ? bytes_.view().rows - band_ : 0, band_));
    const auto changed = std::count_if(held.bytes().begin(), held.bytes().end(),
                                       [&](std::byte value) { return value != static_cast<std::byte>(byte_); });
    if (changed > 0) {
      overruns.push_back(fmt::format("it wrote {} bytes {} of its {} buffer", changed,
                                     after ? "past the end" : "before the start", name));
    }
  }
}

}  // namespace routerlab
