// Takes tokens through every step of a layer, rank by rank.
#pragma once

#include "stages/layer/exchange.h"
#include "stages/layer/steps.h"

namespace routerlab::layer {

// What each step gave each token, in the order of the tokens.
struct Pass {
  Matrix normed, residual;
  Matrix ids, weights;
  std::vector<std::string> expert_rows;  // a hash for each token and slot. A partial sum stands in its rank's first
  Matrix out;
  bool by_slot = true;  // the experts gave a row for each slot, and not a sum for each rank
  // Hashes of what may differ between right runs, and which the experts see.
  std::string arrival_order, table_order;
};

struct Itinerary {
  int64_t batch_size = 1;  // over all ranks
  int64_t batches = 1;
  ExpertPlacement placed;
  // The router and the experts are then given what the steps before them returned there, so that a change of bits in
  // one step does not pass for one in the next.
  const Pass* pinned = nullptr;
  // Experts that return sums are then called for one slot at a time, with a weight of 1.
  bool forces_slots = false;
};

// Its calls throw as those of Steps do.
class Chain {
 public:
  Chain(const Layer& layer, Lineup lineup, WorkerClient& worker);
  Chain(const Chain&) = delete;
  Chain& operator=(const Chain&) = delete;

  Pass run(const Itinerary& way);
  // Only the norm and the router, on one batch. Adds its rows to `pass`, and returns what the ranks would send.
  RoutedTokens route(const Itinerary& way, int64_t first, Pass& pass);

  Steps& steps() { return steps_; }
  Exchange& exchange_for(const ExpertPlacement& placed);

 private:
  void route_share(const Site& site, int64_t first, const Pass* pinned, Pass& pass);
  Matrix run_experts(Arrival arrived, const Site& site, Pass& pass);
  Matrix run_slot_by_slot(const Arrival& arrived, const Site& site, Pass& pass);
  void send_round(const Itinerary& way, int64_t first, const RoutedTokens& batch, Pass& pass);

  const Layer& layer_;
  Steps steps_;
  std::unique_ptr<Exchange> slices_, processes_;
};

}  // namespace routerlab::layer
