#include "kernels/common/ptx.cuh"
#include "tests/gpu/late_producer.h"

namespace routerlab::testing {
namespace {

__global__ void copy_late_kernel(const uint16_t* from, uint16_t* to, int64_t count) {
  constexpr uint64_t delay_cycles = 400000;
  ptx::launch_dependents();
  for (const int64_t start = clock64(); ptx::cycles_since(start) < delay_cycles;) __nanosleep(1000);
  for (int64_t i = threadIdx.x; i < count; i += blockDim.x) to[i] = from[i];
}

}  // namespace

cudaError_t copy_late(const View& from, const View& to, cudaStream_t stream) {
  copy_late_kernel<<<1, 512, 0, stream>>>(from.row<uint16_t>(0), to.row<uint16_t>(0), from.rows * from.row_bytes() / 2);
  return cudaGetLastError();
}

}  // namespace routerlab::testing
