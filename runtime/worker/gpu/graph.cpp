#include "runtime/worker/gpu/cuda_check.h"
#include "runtime/worker/timing/gpu_timing.h"

namespace routerlab::gpu {
namespace {

using Event = Owned<cudaEvent_t, cudaEventDestroy>;

cudaStream_t queue() { return static_cast<cudaStream_t>(stream()); }

Event make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event), "making an event");
  return Event(event);
}

class CudaGraph : public Graph {
 public:
  explicit CudaGraph(cudaGraph_t graph) {
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiate(&executable, graph, 0), "instantiating a graph");
    executable_.reset(executable);
  }

  void launch() override { check(cudaGraphLaunch(executable_.get(), queue()), "launching a graph"); }

  void launch_timed() override {
    check(cudaEventRecord(start_.get(), queue()), "recording an event");
    launch();
    check(cudaEventRecord(end_.get(), queue()), "recording an event");
  }

  double timed_microseconds() override {
    check(cudaEventSynchronize(end_.get()), "replaying a graph");
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start_.get(), end_.get()), "reading events");
    return 1e3 * milliseconds;
  }

 private:
  Owned<cudaGraphExec_t, cudaGraphExecDestroy> executable_;
  Event start_ = make_event();
  Event end_ = make_event();
};

}  // namespace

std::unique_ptr<Graph> capture(const std::function<void()>& work) {
  // Relaxed, because torch's allocator may have to call cudaMalloc.
  check(cudaStreamBeginCapture(queue(), cudaStreamCaptureModeRelaxed), "starting a capture");
  std::string failure;
  try {
    work();
  } catch (const std::exception& error) {
    failure = error.what();
  }
  cudaGraph_t captured = nullptr;
  const cudaError_t status = cudaStreamEndCapture(queue(), &captured);
  const Owned<cudaGraph_t, cudaGraphDestroy> graph(captured);
  if (status != cudaSuccess) {
    cudaGetLastError();
    failure = cudaGetErrorString(status);
  }
  if (!failure.empty())
    throw NotMeasurable("it cannot be captured in a CUDA graph; does it wait for the GPU? " + failure);
  size_t nodes = 0;
  check(cudaGraphGetNodes(captured, nullptr, &nodes), "inspecting a graph");
  if (nodes == 0) throw NotMeasurable("it put no work on the stream that it was given");
  return std::make_unique<CudaGraph>(captured);
}

}  // namespace routerlab::gpu
