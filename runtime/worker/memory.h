// Matrices on the host or on the GPU, handled alike.
#pragma once

#include <memory>

#include "core/results/results.h"
#include "core/tensor/tensors.h"

namespace routerlab {

constexpr int nan_byte = 0xFF;  // NaN in every floating type

// These queue on the GPU's stream, and are done at once on the host.
void fill(Device device, const View& view, int byte);
void copy(Device device, const View& to, const View& from);
void synchronize(Device device);
void* stream_of(Device device);

Matrix download(Device device, const View& view);

// While one exists, the GPU memory of small buffers is kept for the next: a sweep makes thousands, and the driver is
// slow to free them.
class SpareMemory {
 public:
  SpareMemory();
  ~SpareMemory();
  SpareMemory(const SpareMemory&) = delete;
  SpareMemory& operator=(const SpareMemory&) = delete;
};

// Aligned to 256 bytes, and never null, even without rows.
class Buffer {
 public:
  Buffer() = default;
  Buffer(Device device, DType dtype, int64_t rows, int64_t columns, int64_t stride = 0);
  Buffer(Device device, const Matrix& contents);
  // In host memory that the GPU reads over the bus. Use it as the GPU's.
  static Buffer mapped(DType dtype, int64_t rows, int64_t columns);

  const View& view() const { return view_; }

 private:
  struct Release {
    void (*release)(void* memory, size_t bytes);
    size_t bytes;
    void operator()(void* memory) const { release(memory, bytes); }
  };

  std::unique_ptr<void, Release> memory_{nullptr, Release{}};
  View view_;
};

// Frees it only after many more have been retired, or with the SpareMemory. A tier may cache what it derives from a
// weight by its address, so the next weight must not lie where the last one did.
void retire(Buffer buffer);

// A tensor between two bands of bytes that nothing may write. Round an input, and between its rows, they are NaN.
class GuardedBuffer {
 public:
  GuardedBuffer() = default;
  // `offset` elements lie between an aligned address and the first row.
  GuardedBuffer(Device device, const View& shape, Role role, int64_t offset = 0, bool mapped = false);

  const View& view() const { return view_; }

  // Adds a sentence for each band that has changed.
  void find_overruns(std::string_view name, std::vector<std::string>& overruns) const;

 private:
  Device device_ = Device::cpu;
  int byte_ = 0;
  int64_t band_ = 0;
  Buffer bytes_;
  View view_;
};

}  // namespace routerlab
