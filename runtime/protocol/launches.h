// Which tokens a run launches, and under what conditions (docs/probes.md).
#pragma once

#include <array>
#include <cstdint>
#include <vector>

namespace routerlab {

// All but `none` need a GPU.
enum class Condition {
  none,
  idle,           // the whole GPU has finished before each launch, and again before its outputs are read
  slow_input,     // the first input lies in mapped host memory
  slow_weight,    // the weight does
  slow_vectors,   // the parameters do
  host_writer,    // a kernel beside it writes to host memory
  late_producer,  // the kernel ahead lets it start at once, and writes its input long after
  consumer,       // the kernel behind starts early, and reads the outputs the moment that its wait ends
  graph,          // one launch is captured, and replayed on each batch
  overlap         // two launches start together on two streams, each with buffers and a workspace of its own
};
constexpr auto enum_names(Condition /*tag*/) {
  return std::array{"none",        "idle",          "slow_input", "slow_weight", "slow_vectors",
                    "host_writer", "late_producer", "consumer",   "graph",       "overlap"};
}

// All share one set of buffers and one workspace, unless they overlap.
struct Launches {
  int64_t count = 1;
  // The token of each row, launch after launch, wrapping round at its end. Empty: the fixture's, in order.
  std::vector<int64_t> tokens;
  Condition condition = Condition::none;
  bool poisoned = true;  // false keeps a Python tier's poisoning kernels from coming between it and a producer
  bool watch_guards = true;
  bool watch_inputs = false;
  int64_t first_row = 0;  // of each launch's outputs that is returned
};

}  // namespace routerlab
