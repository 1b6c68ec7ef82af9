// The norm's arithmetic on pieces that a lane holds packed (kernels/norm/norm_order.h).
#pragma once

#include "kernels/common/elements.cuh"
#include "kernels/common/ptx.cuh"
#include "kernels/norm/norm_order.h"

namespace routerlab::kernels::norm_order {

// Every lane gets the sum.
__device__ __forceinline__ float tree_sum(float sum) {
#pragma unroll
  for (int step = lanes / 2; step > 0; step /= 2) sum += __shfl_xor_sync(ptx::all_lanes, sum, step);
  return sum;
}

// Element `index` of those that are packed in 32-bit words.
template <DType Type>
__device__ __forceinline__ float unpacked(const uint32_t* words, int index) {
  if constexpr (Type == DType::fp32) return __uint_as_float(words[index]);
  const uint32_t word = words[index / 2];
  if constexpr (Type == DType::bf16) return __uint_as_float(index % 2 == 0 ? word << 16 : word & 0xFFFF0000U);
  return widen_element(index % 2 == 0 ? word : word >> 16, Type);
}

template <class To, class From>
__device__ __forceinline__ To same_bits(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof to);
  return to;
}

template <DType Type>
__device__ __forceinline__ uint32_t packed_word(const float* values, int word) {
  if constexpr (Type == DType::fp32) {
    return __float_as_uint(values[word]);
  } else if constexpr (Type == DType::bf16) {
    return same_bits<uint32_t>(__floats2bfloat162_rn(values[2 * word], values[2 * word + 1]));
  } else {
    return same_bits<uint32_t>(__floats2half2_rn(values[2 * word], values[2 * word + 1]));
  }
}

// Adding in 16 bits equals adding in fp32 and rounding again, since fp32 has over twice the digits.
template <DType Type>
__device__ __forceinline__ uint32_t added_words(uint32_t a, uint32_t b) {
  if constexpr (Type == DType::fp32) {
    return __float_as_uint(__uint_as_float(a) + __uint_as_float(b));
  } else {
    using Pair = std::conditional_t<Type == DType::bf16, __nv_bfloat162, __half2>;
    return same_bits<uint32_t>(__hadd2(same_bits<Pair>(a), same_bits<Pair>(b)));
  }
}

template <int Bytes>
struct alignas(Bytes < piece_bytes ? Bytes : piece_bytes) Words {
  uint32_t words[Bytes / 4];
};
using Piece = Words<piece_bytes>;

template <DType Type>
__device__ __forceinline__ Piece added(Piece a, const Piece& b) {
#pragma unroll
  for (int j = 0; j < 4; ++j) a.words[j] = added_words<Type>(a.words[j], b.words[j]);
  return a;
}

template <DType Type>
__device__ __forceinline__ float squares_of(const Piece& piece) {
  float sum = 0;
#pragma unroll
  for (int j = 0; j < piece_columns(Type); ++j) sum = add_square(sum, unpacked<Type>(piece.words, j));
  return sum;
}

template <DType Type>
__device__ __forceinline__ uint4 scaled(const Piece& piece, float inverse, const float* factors) {
  float values[piece_columns(Type)];
#pragma unroll
  for (int j = 0; j < piece_columns(Type); ++j)
    values[j] = normalized(unpacked<Type>(piece.words, j), inverse, factors[j]);
  return {packed_word<Type>(values, 0), packed_word<Type>(values, 1), packed_word<Type>(values, 2),
          packed_word<Type>(values, 3)};
}

}  // namespace routerlab::kernels::norm_order
