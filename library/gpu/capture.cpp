#include "library/gpu/capture.h"

#include <deque>
#include <set>

#include "library/gpu/cuda_check.h"

namespace routerlab::library {
namespace {

// From CUDA 12.3 edges have data, such as PDL's, and a query that has no place for it fails.
#if CUDART_VERSION >= 13000
using Edge = cudaGraphEdgeData;
constexpr auto get_capture = cudaStreamGetCaptureInfo;
constexpr auto get_dependencies = cudaGraphNodeGetDependencies;
#elif CUDART_VERSION >= 12030
using Edge = cudaGraphEdgeData;
constexpr auto get_capture = cudaStreamGetCaptureInfo_v3;
constexpr auto get_dependencies = cudaGraphNodeGetDependencies_v2;
#else
struct Edge {};
constexpr auto get_capture = [](auto stream, auto status, auto id, auto graph, auto nodes, auto /*edges*/, auto count) {
  return cudaStreamGetCaptureInfo_v2(stream, status, id, graph, nodes, count);
};
constexpr auto get_dependencies = [](auto node, auto nodes, auto /*edges*/, auto count) {
  return cudaGraphNodeGetDependencies(node, nodes, count);
};
#endif

std::vector<cudaGraphNode_t> dependencies_of(cudaGraphNode_t node) {
  size_t count = 0;
  check(get_dependencies(node, nullptr, nullptr, &count), "reading the graph");
  std::vector<cudaGraphNode_t> nodes(count);
  std::vector<Edge> edges(count);
  if (count > 0) check(get_dependencies(node, nodes.data(), edges.data(), &count), "reading the graph");
  return nodes;
}

}  // namespace

// Nearest first, since the earlier point is usually one layer of a model back.
bool CapturePoint::follows(const CapturePoint& earlier) const {
  std::set<cudaGraphNode_t> missing(earlier.ahead.begin(), earlier.ahead.end());
  std::set<cudaGraphNode_t> seen(ahead.begin(), ahead.end());
  for (std::deque queue(ahead.begin(), ahead.end()); !missing.empty() && !queue.empty(); queue.pop_front()) {
    if (missing.erase(queue.front()) > 0) continue;
    for (cudaGraphNode_t node : dependencies_of(queue.front())) {
      if (seen.insert(node).second) queue.push_back(node);
    }
  }
  return missing.empty();
}

std::optional<CapturePoint> capture_point(cudaStream_t stream) {
  CapturePoint point;
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  const cudaGraphNode_t* nodes = nullptr;
  const Edge* edges = nullptr;
  size_t count = 0;
  check(get_capture(stream, &status, &point.capture_id, &point.graph, &nodes, &edges, &count), "looking at the stream");
  if (status == cudaStreamCaptureStatusNone) return std::nullopt;
  if (status != cudaStreamCaptureStatusActive) check(cudaErrorStreamCaptureInvalidated, "looking at the stream");
  point.ahead.assign(nodes, nodes + count);
  return point;
}

}  // namespace routerlab::library
