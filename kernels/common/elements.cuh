// Single elements of a View whose floating type is known only at run time.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "core/tensor/view.h"

namespace routerlab::kernels {

// Fetching and widening are apart, so that a kernel can start a load long before it waits for the value.
__device__ __forceinline__ uint32_t fetch_element(const void* row, DType type, int column) {
  return type == DType::fp32 ? static_cast<const uint32_t*>(row)[column] : static_cast<const uint16_t*>(row)[column];
}

// Past the L1, for a constant that is read before the PDL wait.
__device__ __forceinline__ uint32_t fetch_early(const void* row, DType type, int column) {
  return type == DType::fp32 ? __ldcg(static_cast<const uint32_t*>(row) + column)
                             : __ldcg(static_cast<const uint16_t*>(row) + column);
}

__device__ __forceinline__ float widen_element(uint32_t bits, DType type) {
  const float from_fp16 = __half2float(__ushort_as_half(static_cast<uint16_t>(bits)));
  return type == DType::fp16 ? from_fp16 : __uint_as_float(type == DType::bf16 ? bits << 16 : bits);
}

// From an address that is aligned to all four.
__device__ __forceinline__ void load_four_elements(const void* address, DType type, float* values) {
  uint4 bits;
  if (type == DType::fp32) {
    bits = *static_cast<const uint4*>(address);
  } else {
    const uint2 pairs = *static_cast<const uint2*>(address);
    bits = {pairs.x, pairs.x >> 16, pairs.y, pairs.y >> 16};
  }
  values[0] = widen_element(bits.x, type);
  values[1] = widen_element(bits.y, type);
  values[2] = widen_element(bits.z, type);
  values[3] = widen_element(bits.w, type);
}

// For the two types of 16 bits.
__device__ __forceinline__ uint16_t narrowed_to(DType type, float value) {
  return type == DType::bf16 ? __bfloat16_as_ushort(__float2bfloat16_rn(value))
                             : __half_as_ushort(__float2half_rn(value));
}

// What a buffer of this type would hold of the value.
__device__ __forceinline__ float rounded_to(DType type, float value) {
  return __builtin_expect(type == DType::fp32, 1) ? value : widen_element(narrowed_to(type, value), type);
}

__device__ __forceinline__ void store_element(void* data, DType type, int64_t index, float value) {
  if (type == DType::fp32) {
    static_cast<float*>(data)[index] = value;
  } else {
    static_cast<uint16_t*>(data)[index] = narrowed_to(type, value);
  }
}

}  // namespace routerlab::kernels
