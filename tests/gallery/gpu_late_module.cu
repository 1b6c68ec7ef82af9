// A file of its own is a module of its own, which CUDA loads at its first launch.
#include <cuda_runtime.h>

namespace {

__global__ void gallery_late() {}

}  // namespace

void launch_from_another_module(cudaStream_t stream) { gallery_late<<<1, 1, 0, stream>>>(); }
