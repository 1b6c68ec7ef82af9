#include "stages/align/tables.h"

#include <numeric>

#include "stages/layout/reference.h"

namespace routerlab::align {

Routing::Routing(const Shape& given, const Matrix& all_ids, const Matrix& expert_map)
    : shape(given), local_ids(given.experts) {
  for (const int32_t id : elements<int32_t>(all_ids)) ids.push_back(id >= 0 && id < shape.experts ? id : no_expert);
  std::iota(local_ids.begin(), local_ids.end(), 0);
  std::ranges::copy(elements<int32_t>(expert_map), local_ids.begin());
  local_experts = std::ranges::max(local_ids) + 1;
}

std::vector<int64_t> Routing::counts() const {
  std::vector<int64_t> all(local_experts);
  for (int64_t pair = 0; pair < shape.pairs(); ++pair) {
    if (const int32_t expert = expert_of(pair); expert != no_expert) ++all[expert];
  }
  return all;
}

Matrix expert_map_of(const ExpertPlacement& placed, int rank) {
  if (placed.ranks == 1) return {};
  const std::vector<int32_t> held = experts_by_rank(placed)[rank];
  std::vector<int32_t> local_ids(placed.experts, no_expert);
  for (int32_t local = 0; local < std::ssize(held); ++local) local_ids[held[local]] = local;
  return Matrix::from_integers(placed.experts, 1, local_ids);
}

}  // namespace routerlab::align
