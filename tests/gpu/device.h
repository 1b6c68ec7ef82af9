// Matrices on the GPU, with known bytes all around their rows.
#pragma once

#include <cuda_runtime_api.h>

#include <memory>
#include <stdexcept>

#include "tests/cpp/routers.h"

#define CUDA_OK(call) ::routerlab::testing::require_success(call, #call)

namespace routerlab::testing {

inline void require_success(cudaError_t status, const char* call) {
  if (status != cudaSuccess) throw std::runtime_error(fmt::format("{}: {}", call, cudaGetErrorName(status)));
}

// In elements.
struct Layout {
  int64_t row_gap = 0;
  int64_t shift = 0;  // of the first row from an aligned address
};

class DeviceMatrix {
 public:
  // An input. The bytes around it are NaN in every floating type, so a kernel that uses them spoils its result.
  explicit DeviceMatrix(const Matrix& host, Layout layout = {})
      : DeviceMatrix(host.dtype(), host.rows(), host.columns(), layout, nan_byte) {
    if (host.bytes().empty()) return;
    CUDA_OK(cudaMemcpy2D(view_.data, view_.stride_bytes(), host.bytes().data(), view_.row_bytes(), view_.row_bytes(),
                         view_.rows, cudaMemcpyHostToDevice));
  }

  // An output. Its filling is no valid id, and no NaN in fp32, so an element that is never written shows.
  DeviceMatrix(DType dtype, int64_t rows, int64_t columns, Layout layout = {}, int filling = 0x7F)
      : offset_(guard_bytes + layout.shift * size_of(dtype)), filling_(filling) {
    if (columns == 0) return;
    view_ = {nullptr, dtype, rows, columns, columns + layout.row_gap};
    bytes_ = offset_ + rows * view_.stride_bytes() + guard_bytes;
    void* memory = nullptr;
    CUDA_OK(cudaMalloc(&memory, bytes_));
    memory_.reset(static_cast<std::byte*>(memory));
    view_.data = memory_.get() + offset_;
    refill();
  }

  const View& view() const { return view_; }
  template <class T>
  const T* data() const {
    return static_cast<const T*>(view_.data);
  }
  void refill() const { CUDA_OK(cudaMemset(memory_.get(), filling_, bytes_)); }

  // Waits for the GPU. Throws if a byte outside the rows has changed.
  Matrix download() const {
    std::vector<std::byte> all(bytes_);
    CUDA_OK(cudaMemcpy(all.data(), memory_.get(), bytes_, cudaMemcpyDeviceToHost));
    Matrix host(view_.dtype, view_.rows, view_.columns);
    int64_t checked = 0;
    for (int64_t row = 0; row <= view_.rows; ++row) {
      const int64_t start = row < view_.rows ? offset_ + row * view_.stride_bytes() : bytes_;
      for (; checked < start; ++checked) {
        if (static_cast<int>(all[checked]) == filling_) continue;
        throw std::runtime_error(fmt::format("byte {} was written, outside {} rows of {} bytes, {} apart",
                                             checked - offset_, view_.rows, view_.row_bytes(), view_.stride_bytes()));
      }
      if (row < view_.rows) memcpy(host.view().row(row), &all[start], view_.row_bytes());
      checked += view_.row_bytes();
    }
    return host;
  }

  static constexpr int nan_byte = 0xFF;

 private:
  static constexpr int64_t guard_bytes = 4096;
  struct Free {
    void operator()(std::byte* memory) const { cudaFree(memory); }
  };

  int64_t offset_;
  int filling_;
  int64_t bytes_ = 0;
  std::unique_ptr<std::byte, Free> memory_;
  View view_;
};

struct DeviceRouter {
  DeviceRouter(const Router& router, const RouterSpec& spec, Layout weight_layout = {})
      : weight(router.weight, weight_layout),
        bias(router.bias),
        selection_bias(router.selection_bias),
        expert_scale(router.expert_scale),
        hash_table(router.hash_table),
        image_bias(router.image_bias),
        replicas(router.replicas),
        view{spec,
             weight.view(),
             bias.view(),
             selection_bias.data<float>(),
             expert_scale.data<float>(),
             hash_table.data<int32_t>(),
             image_bias.data<float>(),
             replicas.data<int32_t>()} {}

  DeviceMatrix weight, bias, selection_bias, expert_scale, hash_table, image_bias, replicas;
  RouterView view;
};

}  // namespace routerlab::testing
