// A row-major matrix in memory that someone else owns, on the host or on a device.
#pragma once

#include "core/tensor/dtype.h"

namespace routerlab {

struct View {
  void* data = nullptr;
  DType dtype = DType::fp32;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t stride = 0;  // elements from one row to the next

  ROUTERLAB_HOST_DEVICE explicit operator bool() const { return data != nullptr; }

  template <class T = std::byte>
  ROUTERLAB_HOST_DEVICE T* row(int64_t index) const {
    return reinterpret_cast<T*>(static_cast<std::byte*>(data) + index * stride * size_of(dtype));
  }

  int64_t row_bytes() const { return columns * size_of(dtype); }
  int64_t stride_bytes() const { return stride * size_of(dtype); }
  View slice(int64_t first, int64_t count) const { return {row(first), dtype, count, columns, stride}; }
  bool rows_aligned_to(int64_t bytes) const {
    return reinterpret_cast<uintptr_t>(data) % bytes == 0 && stride_bytes() % bytes == 0;
  }
};

// Host only: one row of any floating type, to and from fp32.
inline void read_row(const View& view, int64_t row, float* values) {
  const auto* narrow = view.row<uint16_t>(row);
  if (view.dtype == DType::bf16) {
    for (int64_t i = 0; i < view.columns; ++i) values[i] = bf16_to_float(narrow[i]);
  } else if (view.dtype == DType::fp16) {
    for (int64_t i = 0; i < view.columns; ++i) values[i] = fp16_to_float(narrow[i]);
  } else {
    memcpy(values, view.row(row), view.row_bytes());
  }
}

inline void write_element(const View& view, int64_t row, int64_t column, float value) {
  if (view.dtype == DType::fp32) {
    view.row<float>(row)[column] = value;
  } else {
    view.row<uint16_t>(row)[column] = view.dtype == DType::bf16 ? float_to_bf16(value) : float_to_fp16(value);
  }
}

}  // namespace routerlab
