// Graphs, traces and the kernels that stand around a timed call, free of CUDA's headers.
#pragma once

#include "runtime/worker/gpu.h"

namespace routerlab::gpu {

// Stands in for the norm ahead of a router: it reduces each row of `from`, then writes it to `to` unchanged.
void produce(const View& to, const View& from, bool pdl);
// Reads memory from first byte to last, which leaves only its end in the L2.
void read_through(const void* memory, size_t bytes);

class Graph {
 public:
  virtual ~Graph() = default;
  virtual void launch() = 0;
  // By events. An untimed launch ahead of it hides its submission, which a short graph needs.
  virtual double time_microseconds(bool behind_another) = 0;
};

// Throws NotMeasurable if `work` cannot be captured.
std::unique_ptr<Graph> capture(const std::function<void()>& work);

struct TracedCall {
  std::vector<KernelLaunch> kernels;
  double span_microseconds = 0;
};

// Within `trace`, sets one call apart from the next.
void mark();

// What ran after each mark, by CUPTI. Throws NotMeasurable if CUPTI is busy or its records cannot be trusted.
std::vector<TracedCall> trace(const std::function<void()>& work);

}  // namespace routerlab::gpu
