// An fp32 weight as three bf16 terms whose sum is exact, so that tensor cores lose none of its 24 bits.
//
// The order of additions is the canonical one with longer slices: a slice chains its 8 blocks of low terms from zero,
// then its 8 blocks of middle terms, then its 8 blocks of high terms.
#pragma once

#include "core/tensor/dtype.h"

namespace routerlab::canonical {

constexpr int weight_terms = 3;

// Each is in the upper half of an fp32, cut toward zero. They are listed in the order in which they are added.
struct Bf16Terms {
  uint32_t bits[weight_terms];
};

constexpr uint32_t upper_half = 0xFFFF0000U;

// For those who take the upper halves alone: the lower ones still hold the smaller terms.
ROUTERLAB_HOST_DEVICE Bf16Terms uncut_terms(float weight) {
  const float rest = weight - float_from_bits(bits_of(weight) & upper_half);
  return {{bits_of(rest - float_from_bits(bits_of(rest) & upper_half)), bits_of(rest), bits_of(weight)}};
}

// Exact for finite weights from 2^-110 up. Below that, the low term loses what bf16's subnormals cannot hold.
ROUTERLAB_HOST_DEVICE Bf16Terms bf16_terms(float weight) {
  Bf16Terms terms = uncut_terms(weight);
  for (uint32_t& term : terms.bits) term &= upper_half;
  return terms;
}

// Whether tensor cores take these types. Other routers get the CUDA-core kernel, which has an order of its own.
ROUTERLAB_HOST_DEVICE bool on_tensor_cores(DType input, DType weight) {
  return (input == weight && size_of(input) == 2) || (input == DType::bf16 && weight == DType::fp32);
}

}  // namespace routerlab::canonical
