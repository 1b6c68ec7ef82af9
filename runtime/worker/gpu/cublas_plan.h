// logits = hidden weight^T + bias through cuBLASLt, with the algorithm that its heuristic picks for one shape.
#pragma once

#include <cublasLt.h>

#include <bit>

#include "runtime/worker/gpu/cuda_check.h"

namespace routerlab {

constexpr size_t cublas_workspace_bytes = size_t{32} << 20;  // what NVIDIA advises for Hopper

using CublasHandle = gpu::Owned<cublasLtHandle_t, cublasLtDestroy>;
CublasHandle make_cublas_handle();

// Of the rows, up to the 256 bytes that cuBLASLt assumes unless it is told otherwise. Strides count below 16 bytes.
inline uint32_t alignment_of(const View& view) {
  const auto odd_stride = static_cast<uintptr_t>(view.stride_bytes() % 16);
  return 1U << std::countr_zero(reinterpret_cast<uintptr_t>(view.data) | odd_stride | 256U);
}

class CublasPlan {
 public:
  // Only shapes and the alignment of the hidden states are used.
  // Hidden states and weights share a type, and a bias has the type of the logits.
  CublasPlan(cublasLtHandle_t handle, const View& hidden, const View& weight, const View& logits, bool has_bias);

  bool has_algorithm() const { return found_ > 0; }
  void run(const void* hidden, const void* weight, const void* bias, void* logits, void* workspace, void* stream) const;

 private:
  using Layout = gpu::Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
  static Layout layout_of(const View& view);

  cublasLtHandle_t handle_;
  gpu::Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation_;
  Layout hidden_, weight_, logits_;
  cublasLtMatmulHeuristicResult_t choice_{};
  int found_ = 0;
};

}  // namespace routerlab
