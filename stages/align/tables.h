// The aligned tables, and the question that they answer.
#pragma once

#include "core/model/outputs.h"
#include "core/results/details.h"
#include "stages/layout/shapes.h"

namespace routerlab::align {

constexpr const char* sorted_token_ids = "sorted_token_ids";
constexpr const char* expert_ids = "expert_ids";
constexpr const char* num_tokens_post_pad = "num_tokens_post_pad";
constexpr const char* token_offs_pad = "token_offs_pad";
constexpr const char* block_pid_map = "block_pid_map";
constexpr std::array table_names = {sorted_token_ids, expert_ids, num_tokens_post_pad, token_offs_pad, block_pid_map};

// A block_pid_map entry is (the block's number within its expert << 16) + its expert.
constexpr int32_t pid_block_unit = 1 << 16;

struct Shape {
  int experts = 0;  // over all ranks
  int top_k = 1;
  int block_size = 16;
  int64_t tokens = 0;

  int64_t pairs() const { return tokens * top_k; }
  int64_t blocks_for(int64_t count) const { return (count + block_size - 1) / block_size; }
  // That any ids can fill, among so many experts.
  int64_t most_blocks(int64_t among) const {
    return (pairs() + std::min(pairs(), among) * (block_size - 1)) / block_size;
  }
  // Whether the number of every block fits in an entry of block_pid_map.
  bool has_pid_map() const { return blocks_for(pairs()) <= INT32_MAX / pid_block_unit + 1; }
};

// The expert that each pair must reach.
struct Routing {
  // Without a map, every expert is here. An id outside [0, E) is no expert.
  Routing(const Shape& given, const Matrix& all_ids, const Matrix& expert_map);

  Shape shape;
  std::vector<int32_t> ids;
  std::vector<int32_t> local_ids;  // of each expert; -1 for another rank's
  int local_experts = 0;

  int32_t expert_of(int64_t pair) const { return ids[pair] == no_expert ? no_expert : local_ids[ids[pair]]; }
  // The pairs of each local expert.
  std::vector<int64_t> counts() const;
};

// One rank's map, as a single column. It is absent if there is only one rank.
Matrix expert_map_of(const ExpertPlacement& placed, int rank);

// A table that a tier left out is empty.
inline std::span<const int32_t> entries(const Tensors& tables, const char* name) {
  return elements<int32_t>(tables[name]);
}

inline Shape shape_in(const Details& settings, int64_t tokens) {
  const auto number = [&](const char* name) { return static_cast<int>(settings.number(name).value()); };
  return {number("experts"), number("top_k"), number("block_size"), tokens};
}

// The buffers that a tier is offered. They are as long as SGLang's, whose bucket for id -1 needs the most room.
inline Signature offered_tables(const Shape& shape) {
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
