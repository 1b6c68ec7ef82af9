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

Signature offered_tables(const Shape& shape) {
  constexpr int64_t vector = 4;
  const int64_t padding = std::min<int64_t>(shape.pairs(), shape.experts + 1) * (shape.block_size - 1);
  const int64_t places = (shape.pairs() + padding + vector - 1) / vector * vector;
  const auto table = [](const char* name, const View& room, bool any_length = true) {
    return TensorSpec{.name = name,
                      .role = Role::output,
                      .shape = room,
                      .per_token = false,
                      .is_vector = true,
                      .any_length = any_length};
  };
  const auto list = [](int64_t length) { return dense(DType::int32, length, 1); };
  return {table(sorted_token_ids, list(places)), table(expert_ids, list(shape.blocks_for(places))),
          table(num_tokens_post_pad, list(1), false), table(token_offs_pad, list(shape.experts + 1)),
          table(block_pid_map, shape.has_pid_map() ? list(shape.most_blocks(shape.experts)) : View{})};
}

}  // namespace routerlab::align
