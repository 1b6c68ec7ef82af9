#include "kernels/route/gate/rough_scores.cuh"
#include "kernels/route/order/score_math.h"
#include "tests/gpu/rough_errors.h"

namespace routerlab::testing {
namespace {

namespace rough = kernels::rough;

constexpr uint32_t thread_floats = 1 << 12;

__global__ void rough_error_kernel(Scoring scoring, float* largest) {
  const bool sigmoid = scoring == Scoring::sigmoid;
  const float own_error = sigmoid ? rough::sigmoid_error : rough::sqrt_softplus_error;
  float worst = 0;
  for (uint32_t i = 0; i < thread_floats; ++i) {
    const float z = __uint_as_float((blockIdx.x * blockDim.x + threadIdx.x) * thread_floats + i);
    const float exact = score::pointwise(scoring, z);
    const float got = sigmoid ? rough::sigmoid(z) : rough::sqrt_softplus(z);
    if (got == exact || (isnan(got) && isnan(exact))) continue;
    const float share = fabsf(got - exact) / (own_error + rough::relative_error * exact);
    worst = fmaxf(worst, isnan(share) ? INFINITY : share);
  }
  atomicMax(reinterpret_cast<int*>(largest), __float_as_int(worst));
}

}  // namespace

cudaError_t measure_rough_error(Scoring scoring, float* largest) {
  constexpr int threads = 256;
  rough_error_kernel<<<(uint64_t{1} << 32) / thread_floats / threads, threads>>>(scoring, largest);
  return cudaGetLastError();
}

}  // namespace routerlab::testing
