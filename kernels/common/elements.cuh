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

__device__ __forceinline__ float widen_element(uint32_t bits, DType type) {
  const float from_fp16 = __half2float(__ushort_as_half(static_cast<uint16_t>(bits)));
  return type == DType::fp16 ? from_fp16 : __uint_as_float(type == DType::bf16 ? bits << 16 : bits);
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
