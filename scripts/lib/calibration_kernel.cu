// A kernel whose length can be set, for scripts/report-timing: `calibration.so?nanoseconds=1800`. It has a router's
// traffic (weights early, one token after the PDL wait, a logit out) and then idles for that long, by the SM's cycle
// counter. Its outputs mean nothing.
#include <cuda_runtime.h>
#include <routerlab/plugin.h>

#include <cstdio>

namespace {

constexpr int threads = 384;

__global__ void calibration_kernel(const uint4* hidden, const uint4* weight, float* logits, int pieces, int cycles) {
  const int piece = threadIdx.x % pieces;
  const uint4 weights = weight[blockIdx.x * pieces + piece];
  uint32_t mixed = weights.x ^ weights.y ^ weights.z ^ weights.w;
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" : "+r"(mixed)::"memory");
  asm volatile("griddepcontrol.launch_dependents;");
#endif
  const uint4 states = hidden[piece];
  const int count = __syncthreads_count((mixed ^ states.x ^ states.y ^ states.z ^ states.w) & 1);
  if (threadIdx.x != 0) return;
  const long long start = clock64();
  while (clock64() - start < cycles) continue;
  logits[blockIdx.x] = static_cast<float>(count);
}

}  // namespace

// For bf16 rows that are a multiple of 16 bytes. torch_timings.py calls it too.
extern "C" int launch_calibration(const void* hidden, const void* weight, float* logits, int columns, int experts,
                                  int nanoseconds, void* stream) {
  static int kilohertz = 0, major = 0;
  if (kilohertz == 0) {
    cudaDeviceGetAttribute(&kilohertz, cudaDevAttrClockRate, 0);
    cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, 0);
  }
  cudaLaunchAttribute early{cudaLaunchAttributeProgrammaticStreamSerialization};
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{dim3(experts), dim3(threads), 0, static_cast<cudaStream_t>(stream),
                                  &early,        major >= 9};
  return cudaLaunchKernelEx(&config, calibration_kernel, static_cast<const uint4*>(hidden),
                            static_cast<const uint4*>(weight), logits, columns / 8,
                            static_cast<int>(1e-6 * nanoseconds * kilohertz));
}

const char* rl_describe_tier(rl_tier* tier) {
  int nanoseconds = 0;
  if (std::sscanf(tier->parameters, "nanoseconds=%d", &nanoseconds) != 1) return "add ?nanoseconds=N";
  tier->version = RL_INTERFACE_VERSION;
  tier->logits_dtype = RL_FP32;
  tier->context = reinterpret_cast<void*>(static_cast<intptr_t>(nanoseconds));
  tier->launch = [](void* context, void* /*state*/, const rl_router* router, rl_batch* batch) -> const char* {
    const auto status = static_cast<cudaError_t>(launch_calibration(
        batch->hidden.data, router->weight.data, static_cast<float*>(batch->logits.data), router->hidden,
        router->experts, static_cast<int>(reinterpret_cast<intptr_t>(context)), batch->stream));
    return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
  };
  return nullptr;
}
