// Graphs, traces, the kernels that stand around a timed call, and the card's own state, free of CUDA's headers.
#pragma once

#include "runtime/protocol/trace_records.h"
#include "runtime/worker/gpu.h"

namespace routerlab::gpu {

// Stands in for the norm ahead of a router: it reduces each row of `from`, then writes it to `to` unchanged.
void produce(const View& to, const View& from, bool pdl);
// It only waits for the kernel ahead, and lets the next one start.
void launch_empty(bool pdl);
// Reads other memory, of more than twice the L2's size.
void empty_l2();

class Graph {
 public:
  virtual ~Graph() = default;
  virtual void launch() = 0;
  // Between two events. Work that is queued ahead of it hides its submission.
  virtual void launch_timed() = 0;
  // Waits for the last timed launch.
  virtual double timed_microseconds() = 0;
};

// Throws NotMeasurable if `work` cannot be captured.
std::unique_ptr<Graph> capture(const std::function<void()>& work);

// Within `trace`, sets one call apart from the next.
void mark();

// What ran after each mark, by CUPTI. Throws NotMeasurable if CUPTI is busy or its records cannot be trusted.
std::vector<TracedCall> trace(const std::function<void()>& work);

// Counts an SM's cycles over 50 us. The result can be read once later work has finished.
void start_clock_probe();
double probed_clock_mhz();

// Takes a few milliseconds; counting processes takes longer.
GpuWatch watch(bool count_processes);

Ceilings measure_ceilings();

}  // namespace routerlab::gpu
