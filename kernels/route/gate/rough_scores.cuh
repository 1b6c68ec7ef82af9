// Scores from the GPU's approximate instructions, for a fifth of the work. They only ever rule experts out.
#pragma once

namespace routerlab::kernels::rough {

#define ROUTERLAB_APPROXIMATE(name)                 \
  __device__ __forceinline__ float name(float x) {  \
    asm(#name ".approx.ftz.f32 %0, %0;" : "+f"(x)); \
    return x;                                       \
  }
ROUTERLAB_APPROXIMATE(ex2)
ROUTERLAB_APPROXIMATE(lg2)
ROUTERLAB_APPROXIMATE(rcp)
ROUTERLAB_APPROXIMATE(sqrt)
#undef ROUTERLAB_APPROXIMATE

constexpr float log2_of_e = 0x1.715476p0F;
constexpr float log_of_2 = 0x1.62e430p-1F;

// Each is NaN where score_math.h's is. Elsewhere it is within its own error of that one, plus relative_error of the
// score. A GPU test tries every float.
constexpr float sigmoid_error = 0x1p-21F;
constexpr float sqrt_softplus_error = 0x1p-10F;
constexpr float relative_error = 0x1p-21F;

__device__ __forceinline__ float sigmoid(float z) { return rcp(1.0F + ex2(z * -log2_of_e)); }

__device__ __forceinline__ float sqrt_softplus(float z) {
  return sqrt(fabsf(fmaf(lg2(1.0F + ex2(fabsf(z) * -log2_of_e)), log_of_2, fmaxf(z, 0.0F))));
}

}  // namespace routerlab::kernels::rough
