// logits = hidden weight^T + bias through cuBLASLt, for one shape. It starts with the algorithm that torch would get.
#pragma once

#include <cublasLt.h>

#include <bit>
#include <optional>
#include <vector>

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

using CublasAlgorithm = cublasLtMatmulAlgo_t;
// The same, with each sum cut into so many parts, which are added in fp32. Not every algorithm can run so.
CublasAlgorithm with_split(CublasAlgorithm algorithm, int32_t parts);

class CublasPlan {
 public:
  // Only shapes and the alignment of the hidden states are used.
  // Hidden states and weights share a type, and a bias has the type of the logits.
  CublasPlan(cublasLtHandle_t handle, const View& hidden, const View& weight, const View& logits, bool has_bias);

  bool has_algorithm() const { return algorithm_.has_value(); }
  // Those that cuBLASLt's heuristic lists when it is offered this workspace, its favourite first.
  std::vector<CublasAlgorithm> algorithms(size_t workspace_bytes, int most) const;
  // False, and nothing changes, if it does not suit the shape. The alignment that it needs is the caller's concern.
  bool adopt(const CublasAlgorithm& algorithm);
  void run(const void* hidden, const void* weight, const void* bias, void* logits, void* workspace, void* stream) const;

 private:
  using Layout = gpu::Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>;
  static Layout layout_of(const View& view);

  cublasLtHandle_t handle_;
  gpu::Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> operation_;
  Layout hidden_, weight_, logits_;
  uint32_t alignment_;
  std::optional<CublasAlgorithm> algorithm_;
};

// Times the algorithms that the heuristic lists for these shapes, and other splits of each, behind a producer and with
// cold weights, on aligned buffers of its own. It waits for the GPU, so it must not be called during a capture.
std::optional<CublasAlgorithm> quickest_algorithm(cublasLtHandle_t handle, const View& hidden, const View& weight,
                                                  const View& logits, bool has_bias);

}  // namespace routerlab
