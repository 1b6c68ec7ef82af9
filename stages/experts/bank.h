// A layer's experts, with each rank's share of them and the FP64 rows that have been computed so far.
#pragma once

#include <tuple>

#include "core/model/expert_placement.h"
#include "stages/experts/reference.h"

namespace routerlab::experts {

// The experts of one rank.
struct Share {
  int ranks = 1;
  int rank = 0;
  Placement placement = Placement::contiguous;
};

class Bank {
 public:
  explicit Bank(Experts experts) : all_(std::move(experts)) {}

  const Experts& all() const { return all_; }
  // A run of the same bytes each time, so that it stays in the worker. Round robin costs one copy for all its ranks.
  Experts of(const Share& share);
  int64_t global_id(const Share& share, int32_t local) const;

  // Experts have their global ids. A pair that any trial has asked for is not computed again.
  std::vector<std::shared_ptr<const SlotRow>> rows(std::span<const Pair> pairs, DType precision);

 private:
  using Key = std::tuple<int64_t, DType, std::string>;  // an expert, a precision, and the hash of a token

  Experts all_;
  std::map<int, Experts> dealt_;  // in the order of round robin, by the number of ranks
  std::map<Key, std::shared_ptr<const SlotRow>> rows_;
};

}  // namespace routerlab::experts
