// How rows travel between ranks: as slices of one device, or between processes.
#pragma once

#include <functional>

#include "runtime/client/worker_client.h"
#include "stages/layout/shapes.h"

namespace routerlab::layer {

// In both, `faults` has an entry for each rank, which is empty if that rank was right. Use the rest only if all are.
struct Delivered {
  std::vector<std::vector<int64_t>> tokens;  // for each rank, the batch's tokens in the order in which they arrived
  std::vector<std::string> faults;
  std::vector<double> microseconds;  // of each timed round, on its slowest rank
  std::string declined;              // why the tier does not take this batch. All else is then empty
};

struct Summed {
  Matrix out;  // [M, H], the whole batch
  std::vector<std::string> faults;
  double share_of_tolerance = 0;
  std::vector<double> microseconds;
};

// Every call may throw TierCrash.
class Exchange {
 public:
  virtual ~Exchange() = default;

  // Lends the worker on which that rank's own steps run.
  virtual void on_rank(int rank, const std::function<void(WorkerClient&)>& work) = 0;
  // `shares` are those of deal_tokens. `rounds` more calls are timed.
  virtual Delivered dispatch(const RoutedTokens& batch, const ExpertPlacement& placed,
                             const std::vector<TokenShare>& shares, int rounds) = 0;
  // After a dispatch. For each rank, in the order of its tokens: weighted partial sums [N, H] or, with `by_slot`, each
  // slot's unweighted row [N, k H]. All have one type.
  virtual Summed combine(const std::vector<Matrix>& rows, bool by_slot, int rounds) = 0;
};

}  // namespace routerlab::layer
