// Matrices on the host or on the GPU, handled alike.
#pragma once

#include <memory>

#include "core/matrix.h"
#include "core/results.h"

namespace routerlab {

// These queue on the GPU's stream, and are done at once on the host.
void fill(Device device, const View& view, int byte);
void copy(Device device, const View& to, const View& from);
void synchronize(Device device);
void* stream_of(Device device);

Matrix download(Device device, const View& view);

// Aligned to 256 bytes, and never null, even without rows.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Device device, DType dtype, int64_t rows, int64_t columns, int64_t stride = 0);
  Buffer(Device device, const Matrix& contents);

  const View& view() const { return view_; }

 private:
  std::unique_ptr<void, void (*)(void*)> memory_{nullptr, nullptr};
  View view_;
};

// An output between two bands of bytes that nothing may write.
class GuardedBuffer {
 public:
  GuardedBuffer() = default;
  GuardedBuffer(Device device, const View& shape);

  const View& view() const { return view_; }

  // Adds a sentence for each band that has changed.
  void find_overruns(std::string_view name, std::vector<std::string>& overruns) const;

 private:
  Device device_ = Device::cpu;
  Buffer bytes_;
  View view_;
};

}  // namespace routerlab
