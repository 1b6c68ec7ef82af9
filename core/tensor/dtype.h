// Number formats, and conversions between them that round to nearest even.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

#ifdef __CUDACC__
#define ROUTERLAB_HOST_DEVICE __host__ __device__ __forceinline__
#else
#define ROUTERLAB_HOST_DEVICE inline
#endif

namespace routerlab {

// The values are part of the C interface.
enum class DType : int32_t { bf16 = 0, fp16 = 1, fp32 = 2, int32 = 3, int64 = 4, uint8 = 5 };

ROUTERLAB_HOST_DEVICE constexpr int64_t size_of(DType type) {
  switch (type) {
    case DType::uint8:
      return 1;
    case DType::bf16:
    case DType::fp16:
      return 2;
    case DType::int64:
      return 8;
    default:
      return 4;
  }
}

constexpr bool is_float(DType type) { return type == DType::bf16 || type == DType::fp16 || type == DType::fp32; }

// Counts the hidden bit.
constexpr int significand_bits(DType type) { return type == DType::bf16 ? 8 : type == DType::fp16 ? 11 : 24; }
constexpr int min_normal_exponent(DType type) { return type == DType::fp16 ? -14 : -126; }
constexpr DType coarser(DType a, DType b) { return significand_bits(a) <= significand_bits(b) ? a : b; }
constexpr double unit_roundoff(DType type) { return 1.0 / static_cast<double>(int64_t{1} << significand_bits(type)); }

ROUTERLAB_HOST_DEVICE uint32_t bits_of(float value) {
  uint32_t bits = 0;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

ROUTERLAB_HOST_DEVICE float float_from_bits(uint32_t bits) {
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

ROUTERLAB_HOST_DEVICE float bf16_to_float(uint16_t bits) { return float_from_bits(uint32_t{bits} << 16); }

inline uint16_t float_to_bf16(float value) {
  const uint32_t bits = bits_of(value);
  if (std::isnan(value)) return 0x7FFF;
  return static_cast<uint16_t>((bits + 0x7FFFU + ((bits >> 16) & 1U)) >> 16);
}

inline float fp16_to_float(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t magnitude = bits & 0x7FFFU;
  if (magnitude >= 0x7C00U) return float_from_bits(sign | 0x7F800000U | (magnitude << 13));
  if (magnitude < 0x400U) return float_from_bits(sign | bits_of(static_cast<float>(magnitude) * 0x1p-24F));
  return float_from_bits(sign | ((magnitude << 13) + (112U << 23)));
}

inline uint16_t float_to_fp16(float value) {
  if (std::isnan(value)) return 0x7FFF;
  const uint32_t sign = (bits_of(value) >> 16) & 0x8000U;
  const float magnitude = std::fabs(value);
  if (magnitude >= 65520.0F) return static_cast<uint16_t>(sign | 0x7C00U);
  // Adding one half leaves a subnormal's multiple of 2^-24, rounded, in the low bits.
  if (magnitude < 0x1p-14F) return static_cast<uint16_t>(sign | (bits_of(magnitude + 0.5F) - bits_of(0.5F)));
  const uint32_t bits = bits_of(magnitude) - (112U << 23);
  return static_cast<uint16_t>(sign | ((bits + 0xFFFU + ((bits >> 13) & 1U)) >> 13));
}

inline float round_to(DType type, float value) {
  if (type == DType::bf16) return bf16_to_float(float_to_bf16(value));
  if (type == DType::fp16) return fp16_to_float(float_to_fp16(value));
  return value;
}

// The gap between neighbouring values of `type` at this magnitude.
inline double ulp_at(DType type, double value) {
  const int exponent = value == 0 ? min_normal_exponent(type) : std::ilogb(value);
  const int normal = exponent < min_normal_exponent(type) ? min_normal_exponent(type) : exponent;
  return std::ldexp(1.0, normal + 1 - significand_bits(type));
}

// How many values of `type` lie between a and b, once both are rounded to it. Neither may be NaN.
inline int64_t ulp_distance(DType type, float a, float b) {
  const auto position = [type](float value) -> int64_t {
    const float magnitude = std::fabs(value);
    const int64_t steps = type == DType::bf16   ? float_to_bf16(magnitude)
                          : type == DType::fp16 ? float_to_fp16(magnitude)
                                                : bits_of(magnitude);
    return value < 0 ? -steps : steps;
  };
  const int64_t distance = position(a) - position(b);
  return distance < 0 ? -distance : distance;
}

}  // namespace routerlab
