// A CUDA logits kernel as a plug-in: one warp for each token and expert.
//
//   nvcc -O3 -arch=native -shared -Xcompiler -fPIC -Iruntime/include examples/cuda_plugin.cu -o libmine.so
//   router-verify --tiers ./libmine.so
#include <cuda_bf16.h>
#include <cuda_runtime.h>
#include <routerlab/plugin.h>

namespace {

constexpr int lanes = 32;
constexpr int warps = 4;

__global__ void warp_per_logit(const __nv_bfloat16* x, int64_t x_stride, const __nv_bfloat16* weight,
                               int64_t weight_stride, const __nv_bfloat16* bias, float* logits, int64_t logits_stride,
                               int hidden, int experts) {
  const int64_t token = blockIdx.x;
  const int expert = static_cast<int>(blockIdx.y * warps + threadIdx.y);
  if (expert >= experts) return;
  float sum = 0;
  for (int column = static_cast<int>(threadIdx.x); column < hidden; column += lanes) {
    sum += __bfloat162float(x[token * x_stride + column]) * __bfloat162float(weight[expert * weight_stride + column]);
  }
  for (int distance = lanes / 2; distance > 0; distance /= 2) sum += __shfl_down_sync(~0U, sum, distance);
  if (threadIdx.x == 0) logits[token * logits_stride + expert] = bias ? sum + __bfloat162float(bias[expert]) : sum;
}

const char* declines(void* /*context*/, const rl_router* router, const rl_batch* batch) {
  const bool bf16 = batch->hidden.dtype == RL_BF16 && router->weight.dtype == RL_BF16 &&
                    (!router->bias.data || router->bias.dtype == RL_BF16);
  return bf16 ? nullptr : "it takes only bf16 hidden states, weights and bias";
}

const char* launch(void* /*context*/, void* /*state*/, const rl_router* router, rl_batch* batch) {
  if (batch->tokens == 0) return nullptr;  // an empty grid is an error
  const dim3 grid(static_cast<unsigned>(batch->tokens), static_cast<unsigned>((router->experts + warps - 1) / warps));
  warp_per_logit<<<grid, dim3(lanes, warps), 0, static_cast<cudaStream_t>(batch->stream)>>>(
      static_cast<const __nv_bfloat16*>(batch->hidden.data), batch->hidden.stride,
      static_cast<const __nv_bfloat16*>(router->weight.data), router->weight.stride,
      static_cast<const __nv_bfloat16*>(router->bias.data), static_cast<float*>(batch->logits.data),
      batch->logits.stride, router->hidden, router->experts);
  const cudaError_t status = cudaGetLastError();
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}

}  // namespace

const char* rl_describe_tier(rl_tier* tier) {
  tier->version = RL_INTERFACE_VERSION;
  tier->logits_dtype = RL_FP32;
  tier->batch_invariant = 1;
  tier->declines = declines;
  tier->launch = launch;
  return nullptr;
}
