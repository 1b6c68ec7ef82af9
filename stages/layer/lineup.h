// Which tier takes each place of a layer, from a name such as vllm+align+experts=mine.py:moe.
#pragma once

#include "runtime/client/worker_client.h"
#include "stages/layer/info.h"
#include "stages/layer/layer.h"

namespace routerlab::layer {

struct Seat {
  std::string tier;
  TierInfo info;
};

struct Lineup {
  std::map<Step, Seat> seats;
  // Between processes. The seats of layout, dispatch and combine then serve only the pass on one rank.
  std::optional<Seat> exchange;

  // Null for a step that this layer lacks.
  const Seat* seat_of(Step step) const;
  // Of them all, as one tier.
  TierInfo info() const;
};

// Throws bad_input for a tier that has no place, and TierCrash for one that does not load.
Lineup open_lineup(const std::string& name, const Layer& layer, WorkerClient& worker);

// Ours, on the GPU if the worker has one.
Seat built_in_seat(Step step, WorkerClient& worker);

}  // namespace routerlab::layer
