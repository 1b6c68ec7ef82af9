// Where a stream stands in the graph that it is capturing.
#pragma once

#include <cuda_runtime_api.h>

#include <optional>
#include <vector>

namespace routerlab::library {

struct CapturePoint {
  unsigned long long capture_id = 0;
  cudaGraph_t graph = nullptr;
  std::vector<cudaGraphNode_t> ahead;  // the nodes that the stream's next one will depend on

  // Whether work captured here runs after all that was captured up to an earlier point of the same graph.
  bool follows(const CapturePoint& earlier) const;
};

// Nothing unless the stream is capturing.
std::optional<CapturePoint> capture_point(cudaStream_t stream);

// Lets this thread allocate while any stream is capturing.
class RelaxedCapture {
 public:
  RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  ~RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

}  // namespace routerlab::library
