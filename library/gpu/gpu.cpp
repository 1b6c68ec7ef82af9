#include "library/gpu.h"

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>
#include <thread>

#include "kernels/common/tuning_table.h"
#include "kernels/cuda/gate.h"
#include "kernels/cuda/route.h"

namespace routerlab::library {
namespace {

void check(cudaError_t status, const char* doing) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // so that the next call does not meet it again
  const char* cure = status == cudaErrorNoKernelImageForDevice || status == cudaErrorInvalidDeviceFunction
                         ? ": build routerlab with this GPU in ROUTERLAB_CUDA_ARCHITECTURES"
                         : "";
  throw std::runtime_error(std::string("CUDA failed while ") + doing + ": " + cudaGetErrorString(status) + cure);
}

// Lets this thread allocate while a stream is being captured.
class RelaxedCapture {
 public:
  RelaxedCapture() { check(cudaThreadExchangeStreamCaptureMode(&mode_), "relaxing the capture mode"); }
  ~RelaxedCapture() { cudaThreadExchangeStreamCaptureMode(&mode_); }
  RelaxedCapture(const RelaxedCapture&) = delete;
  RelaxedCapture& operator=(const RelaxedCapture&) = delete;

 private:
  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

// Fills it on a stream of its own, since the caller's may be capturing and would only record the work.
void* allocate_zeros(size_t bytes) {
  const RelaxedCapture relaxed;
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "creating a stream");
  const std::unique_ptr<CUstream_st, decltype(&cudaStreamDestroy)> stream_owner(stream, cudaStreamDestroy);
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes), "allocating a workspace");
  std::unique_ptr<void, decltype(&cudaFree)> owner(memory, cudaFree);
  check(cudaMemsetAsync(memory, 0, bytes, stream), "clearing a workspace");
  check(cudaStreamSynchronize(stream), "clearing a workspace");
  return owner.release();
}

struct Workspace {
  void* data = nullptr;
  size_t bytes = 0;
};

// One that is outgrown is never freed, because a graph may hold its address. Doubling bounds what that wastes.
Workspace own_workspace(cudaStream_t stream, size_t bytes) {
  static std::mutex mutex;
  static std::map<std::tuple<int, cudaStream_t, std::thread::id>, Workspace> workspaces;
  int device = 0;
  check(cudaGetDevice(&device), "finding the current GPU");
  const std::thread::id thread = stream == cudaStreamPerThread ? std::this_thread::get_id() : std::thread::id();
  const std::lock_guard lock(mutex);
  Workspace& workspace = workspaces[{device, stream, thread}];
  if (workspace.bytes < bytes) {
    const size_t grown = std::max(bytes, 2 * workspace.bytes);
    workspace = {allocate_zeros(grown), grown};
  }
  return workspace;
}

}  // namespace

size_t workspace_bytes(const RouterSpec& spec, int64_t tokens) {
  check(kernels::device_traits().status, "looking for a GPU that the kernels can run on");
  return kernels::route_workspace_bytes(spec, tokens);
}

void route_on_gpu(const Arguments& arguments, const rl_route_call& call) {
  const RouterSpec& spec = arguments.router.spec;
  if (arguments.ids && spec.rule.drops_groups() && spec.rule.groups > kernels::max_gate_groups) {
    throw std::invalid_argument("the GPU takes up to " + std::to_string(kernels::max_gate_groups) + " groups");
  }
  if (const std::string& error = kernels::active_tuning_table().error(); !error.empty())
    throw std::runtime_error(error);
  const kernels::LaunchOptions options{static_cast<cudaStream_t>(call.stream), call.pdl != 0};
  const size_t needed = workspace_bytes(spec, arguments.hidden.rows);
  const Workspace workspace = call.workspace != nullptr ? Workspace{call.workspace, call.workspace_bytes}
                                                        : own_workspace(options.stream, needed);
  if (workspace.bytes < needed || reinterpret_cast<uintptr_t>(workspace.data) % 16 != 0) {
    throw std::invalid_argument("the workspace must have " + std::to_string(needed) + " bytes, aligned to 16");
  }
  const kernels::RouteBuffers buffers{.hidden = arguments.hidden,
                                      .logits = arguments.logits,
                                      .ids = arguments.ids,
                                      .weights = arguments.weights,
                                      .tokens = arguments.tokens,
                                      .workspace = workspace.data,
                                      .workspace_bytes = workspace.bytes};
  check(kernels::route(arguments.router, buffers, options), "launching the router");
}

}  // namespace routerlab::library
