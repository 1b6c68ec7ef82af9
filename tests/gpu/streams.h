// Streams and graphs that clean up after themselves.
#pragma once

#include "tests/gpu/device.h"

namespace routerlab::testing {

template <class Handle>
using Owned = std::unique_ptr<Handle, cudaError_t (*)(Handle*)>;

inline Owned<CUstream_st> new_stream() {
  cudaStream_t stream = nullptr;
  CUDA_OK(cudaStreamCreate(&stream));
  return {stream, cudaStreamDestroy};
}

template <class Enqueue>
Owned<CUgraphExec_st> captured(cudaStream_t stream, Enqueue enqueue) {
  cudaGraph_t graph = nullptr;
  CUDA_OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  enqueue();
  CUDA_OK(cudaStreamEndCapture(stream, &graph));
  const Owned<CUgraph_st> owner(graph, cudaGraphDestroy);
  cudaGraphExec_t replay = nullptr;
  CUDA_OK(cudaGraphInstantiate(&replay, graph, 0));
  return {replay, cudaGraphExecDestroy};
}

// Later work on `to` follows what is now on `from`.
inline void join(cudaStream_t from, cudaStream_t to) {
  cudaEvent_t event = nullptr;
  CUDA_OK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  const Owned<CUevent_st> owner(event, cudaEventDestroy);
  CUDA_OK(cudaEventRecord(event, from));
  CUDA_OK(cudaStreamWaitEvent(to, event));
}

}  // namespace routerlab::testing
