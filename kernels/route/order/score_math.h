// Score functions built from operations that a CPU and a GPU round alike, so both give the same bits.
// Compile with implicit FMA contraction off.
#pragma once

#include "core/model/router_spec.h"

namespace routerlab::score {

// e^x for x <= 0, within about 1 ULP, down through the subnormals. NaN stays NaN.
ROUTERLAB_HOST_DEVICE float exp_nonpositive(float x) {
  constexpr float rounder = 0x1.8p23F;  // adding it leaves the nearest integer in the low bits
  x = x < -110.0F ? -110.0F : x;
  const float shifted = fmaf(x, 0x1.715476p0F, rounder);
  const float n = shifted - rounder;
  const float r = fmaf(n, -0x1.7f7d1cp-20F, fmaf(n, -0x1.62e400p-1F, x));
  // Taylor's series to the seventh power, in pairs to shorten the chain of dependent operations.
  const float r2 = r * r;
  const float high = fmaf(fmaf(r, 1.0F / 5040, 1.0F / 720), r2, fmaf(r, 1.0F / 120, 1.0F / 24));
  const float near_one = 1.0F + fmaf(fmaf(high, r2, fmaf(r, 1.0F / 6, 0.5F)), r2, r);
  // 2^n can be subnormal, so scale by 2^(n + 64) first.
  return near_one * float_from_bits((bits_of(shifted) + 127U + 64U) << 23) * 0x1p-64F;
}

// log(1 + t) for t in [0, 1], as 2 atanh(t / (2 + t)).
ROUTERLAB_HOST_DEVICE float log1p_unit(float t) {
  const float s = t / (2.0F + t);
  const float s2 = s * s;
  const float s4 = s2 * s2;
  const float high = fmaf(fmaf(s2, 2.0F / 15, 2.0F / 13), s4, fmaf(s2, 2.0F / 11, 2.0F / 9));
  const float series = fmaf(fmaf(high, s2, 2.0F / 7), s4, fmaf(s2, 2.0F / 5, 2.0F / 3));
  return fmaf(series * s2, s, s + s);
}

// 1 / x, rounded to nearest, for x in [1, 2]. A GPU's division does the same, but with a branch for other exponents.
ROUTERLAB_HOST_DEVICE float reciprocal_unit(float x) {
#ifdef __CUDA_ARCH__
  float rough;
  asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(rough) : "f"(x));
  return fmaf(rough, fmaf(-x, rough, 1.0F), rough);
#else
  return 1.0F / x;
#endif
}

ROUTERLAB_HOST_DEVICE float sigmoid(float z) {
  const float t = exp_nonpositive(-fabsf(z));
  return (z >= 0 ? 1.0F : t) * reciprocal_unit(1.0F + t);
}

ROUTERLAB_HOST_DEVICE float sqrt_softplus(float z) {
  // Far down softplus is e^z, which underflows long before its root does.
  const bool far_down = z < -20.0F;
  const float t = exp_nonpositive(far_down ? 0.5F * z : -fabsf(z));
  return far_down ? t : sqrtf((z > 0 ? z : 0.0F) + log1p_unit(t));
}

// cap tanh(y / cap), for cap > 0.
ROUTERLAB_HOST_DEVICE float capped(float y, float cap) {
  const float x = fabsf(y) / cap;
  if (x < 0.75F) {
    // 1 - t would cancel here. This is 1 - tanh(x) / x, from five levels of Lambert's continued fraction.
    const float x2 = x * x;
    const float lost = x2 * fmaf(x2, 14.0F, 315.0F) / fmaf(fmaf(x2, 15.0F, 420.0F), x2, 945.0F);
    return fmaf(-y, lost, y);
  }
  const float t = exp_nonpositive(-2.0F * x);
  return copysignf(fmaf(-cap, (t + t) / (1.0F + t), cap), y);
}

// For the scorings that look at one logit alone.
ROUTERLAB_HOST_DEVICE float pointwise(Scoring scoring, float z) {
  return scoring == Scoring::sigmoid ? sigmoid(z) : sqrt_softplus(z);
}

// Whether the softmax's denominator reaches the result. Otherwise the chosen logits are all that is needed.
ROUTERLAB_HOST_DEVICE bool needs_whole_softmax(const RouterSpec& spec) {
  return spec.rule.scoring == Scoring::softmax &&
         (!spec.ranks_on_logits() || spec.hashed() || !spec.rule.renormalize || spec.rule.epsilon != 0);
}

// A sum of zero means that every chosen score underflowed: give zeros, not 0 / 0.
ROUTERLAB_HOST_DEVICE float renormalized(float chosen, float sum, float epsilon) {
  const float denominator = sum + epsilon;
  return chosen / (denominator == 0 ? 1.0F : denominator);
}

// Keys are unsigned integers that sort as their floats do. NaN ranks below every number, and above no_key, so
// a row of NaN still gets k distinct experts.
constexpr uint32_t no_key = 0;
constexpr uint32_t nan_key = 0x2000;

ROUTERLAB_HOST_DEVICE uint32_t key_of(float value) {
  const uint32_t bits = bits_of(value + 0.0F);  // -0 ties with +0
  const uint32_t key = bits ^ (static_cast<uint32_t>(static_cast<int32_t>(bits) >> 31) | 0x80000000U);
  return value == value ? key : nan_key;  // NOLINT(misc-redundant-expression)
}

ROUTERLAB_HOST_DEVICE float value_of(uint32_t key) {
  return float_from_bits(key ^ (static_cast<uint32_t>(static_cast<int32_t>(~key) >> 31) | 0x80000000U));
}

ROUTERLAB_HOST_DEVICE uint32_t group_key(GroupScore kind, uint32_t largest, uint32_t second) {
  return kind == GroupScore::max ? largest : key_of(value_of(largest) + value_of(second));
}

}  // namespace routerlab::score
