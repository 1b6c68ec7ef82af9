#include "stages/align/judge.h"

#include <fmt/format.h>

#include "core/support/text.h"

namespace routerlab::align {
namespace {

// An int64 that was never written comes clamped.
bool is_unwritten(int32_t value) { return value == unwritten_id || value == INT32_MAX; }

std::string entry_text(const Tensors& tables, const char* name, int64_t index) {
  const int32_t value = entries(tables, name)[index];
  return fmt::format("{}[{}] {}", name, index, is_unwritten(value) ? "was never written" : fmt::format("is {}", value));
}

std::string pair_text(const Routing& routing, int64_t pair) {
  return fmt::format("token {}, slot {}", pair / routing.shape.top_k, pair % routing.shape.top_k);
}

std::string id_text(const Routing& routing, int64_t pair) {
  const int32_t id = routing.ids[pair];
  const int32_t expert = routing.expert_of(pair);
  return fmt::format("its id is {}{}", id, expert == id ? "" : fmt::format(", which expert_map makes {}", expert));
}

int64_t used_blocks(const Shape& shape, const Tensors& tables) {
  return entries(tables, num_tokens_post_pad)[0] / shape.block_size;
}

std::span<const int32_t> block_of(const Shape& shape, const Tensors& tables, int64_t block) {
  return entries(tables, sorted_token_ids).subspan(block * shape.block_size, shape.block_size);
}

std::string extent_fault(const Shape& shape, const Tensors& tables) {
  for (const char* name : {sorted_token_ids, expert_ids, num_tokens_post_pad}) {
    if (!tables[name]) return fmt::format("it did not return {}, which a reader of the blocks needs", name);
  }
  const int32_t count = entries(tables, num_tokens_post_pad)[0];
  std::string found = entry_text(tables, num_tokens_post_pad, 0);
  if (is_unwritten(count)) return found;
  if (count < 0 || count % shape.block_size != 0)
    return fmt::format("{}, which is no whole number of blocks of {}", found, shape.block_size);
  const int64_t places = tables[sorted_token_ids].rows();
  const int64_t blocks = tables[expert_ids].rows();
  if (count <= places && count / shape.block_size <= blocks) return {};
  return fmt::format("{}, so a reader would pass the end of {} or of {}", found, counted(places, "place"),
                     counted(blocks, "block"));
}

// A kernel may drop the pairs that have no expert here, or list them in blocks of -1, whose rows a reader fills with
// zeros. Those with id -1 and those of other ranks can be treated apart, but neither may be listed in part.
std::string loss_fault(const Routing& routing, const std::vector<bool>& is_listed) {
  std::array<bool, 2> lists_any = {false, false};
  const auto kind_of = [&](int64_t pair) { return routing.ids[pair] == no_expert ? 0 : 1; };
  for (int64_t pair = 0; pair < routing.shape.pairs(); ++pair)
    lists_any.at(kind_of(pair)) |= is_listed[pair] && routing.expert_of(pair) == no_expert;
  for (int64_t pair = 0; pair < routing.shape.pairs(); ++pair) {
    const bool is_here = routing.expert_of(pair) != no_expert;
    if (is_listed[pair] || (!is_here && !lists_any.at(kind_of(pair)))) continue;
    return fmt::format("{} is lost: {}, and no block lists it{}", pair_text(routing, pair), id_text(routing, pair),
                       is_here ? "" : ", though blocks of -1 list others like it");
  }
  return {};
}

// Marlin counts a block's pairs and takes that many from its start, so padding must come last.
std::string form_fault(const Shape& shape, const Tensors& tables) {
  int32_t previous = no_expert;
  bool has_ended = false;
  for (int64_t block = 0; block < used_blocks(shape, tables); ++block) {
    const int32_t expert = entries(tables, expert_ids)[block];
    const std::span<const int32_t> pairs = block_of(shape, tables, block);
    if (std::ranges::count(pairs, shape.pairs()) == shape.block_size)
      return fmt::format("block {}, of expert {}, holds only padding, and num_tokens_post_pad counts it", block,
                         expert);
    if (expert == no_expert) continue;
    if (expert < previous)
      return fmt::format("{} after a block of expert {}, and experts must rise", entry_text(tables, expert_ids, block),
                         previous);
    has_ended &= expert == previous;
    previous = expert;
    for (const int32_t pair : pairs) {
      if (has_ended && pair != shape.pairs())
        return fmt::format("in block {}, pair {} of expert {} follows padding, which must come last", block, pair,
                           expert);
      has_ended = pair == shape.pairs();
    }
  }
  return {};
}

// What follows `wanted` may be left alone, or go on as it ended.
std::string list_fault(const Tensors& tables, const char* name, const std::vector<int32_t>& wanted, int32_t filler) {
  if (!tables[name]) return {};
  const std::span<const int32_t> got = entries(tables, name);
  if (got.size() < wanted.size())
    return fmt::format("{} has a length of {}, and matmul_ogs reads {} entries", name, got.size(), wanted.size());
  for (int64_t index = 0; index < std::ssize(got); ++index) {
    const bool is_read = index < std::ssize(wanted);
    const int32_t right = is_read ? wanted[index] : filler;
    if (got[index] != right && (is_read || !is_unwritten(got[index])))
      return fmt::format("{}, and should be {}", entry_text(tables, name, index), right);
  }
  return {};
}

std::string padded_table_fault(const Routing& routing, const Tensors& tables) {
  std::vector<int32_t> starts = {0};
  std::vector<int32_t> work;
  for (int32_t expert = 0; const int64_t count : routing.counts()) {
    const auto blocks = static_cast<int32_t>(routing.shape.blocks_for(count));
    starts.push_back(starts.back() + blocks);
    for (int64_t block = 0; block < blocks; ++block)
      work.push_back(static_cast<int32_t>(block * pid_block_unit + expert));
    ++expert;
  }
  if (routing.local_experts > 0) work.resize(routing.shape.most_blocks(routing.local_experts), -1);
  const std::string fault = list_fault(tables, token_offs_pad, starts, starts.back());
  return fault.empty() ? list_fault(tables, block_pid_map, work, -1) : fault;
}

}  // namespace

std::string pair_fault(const Routing& routing, const Tensors& tables) {
  const Shape& shape = routing.shape;
  if (std::string fault = extent_fault(shape, tables); !fault.empty()) return fault;
  const std::span<const int32_t> listed = entries(tables, sorted_token_ids);
  std::vector<bool> is_listed(shape.pairs());
  for (int64_t block = 0; block < used_blocks(shape, tables); ++block) {
    const int32_t expert = entries(tables, expert_ids)[block];
    if (expert < no_expert || expert >= routing.local_experts) {
      return fmt::format("{}, and this rank has {}", entry_text(tables, expert_ids, block),
                         counted(routing.local_experts, "expert"));
    }
    for (int64_t place = block * shape.block_size; place < (block + 1) * shape.block_size; ++place) {
      const int32_t pair = listed[place];
      if (pair == shape.pairs()) continue;
      if (pair < 0 || pair > shape.pairs()) {
        return fmt::format("{}, and should be a pair or the padding, M k = {}",
                           entry_text(tables, sorted_token_ids, place), shape.pairs());
      }
      if (is_listed[pair])
        return fmt::format("{} is doubled: it is listed again at {}", pair_text(routing, pair), place);
      is_listed[pair] = true;
      if (routing.expert_of(pair) == expert) continue;
      return fmt::format("{} is in block {}, of expert {}, but {}", pair_text(routing, pair), block, expert,
                         id_text(routing, pair));
    }
  }
  return loss_fault(routing, is_listed);
}

std::string table_fault(const Routing& routing, const Tensors& tables) {
  if (std::ranges::none_of(table_names, [&](const char* name) { return static_cast<bool>(tables[name]); }))
    return "it returned no table";
  std::string fault;
  if (tables[sorted_token_ids] || tables[expert_ids] || tables[num_tokens_post_pad]) {
    fault = pair_fault(routing, tables);
    if (fault.empty()) fault = form_fault(routing.shape, tables);
  }
  return fault.empty() ? padded_table_fault(routing, tables) : fault;
}

Filler filler_of(const Shape& shape, const Tensors& tables, bool is_own_memory) {
  const int64_t used = used_blocks(shape, tables);
  const std::span<const int32_t> unused = entries(tables, expert_ids).subspan(used);
  const auto marked =
      std::ranges::find_if(unused, [](int32_t expert) { return expert != no_expert && !is_unwritten(expert); });
  if (marked == unused.end()) return {};
  const bool is_uniform = unused.size() > 1 && std::ranges::count(unused, *marked) == std::ssize(unused);
  return is_own_memory && !is_uniform ? Filler{} : Filler{used + (marked - unused.begin()), *marked};
}

Order order_of(const Shape& shape, const Tensors& tables) {
  Order order;
  int32_t previous = no_expert;
  for (int64_t block = 0; block < used_blocks(shape, tables); ++block) {
    const int32_t expert = entries(tables, expert_ids)[block];
    for (const int32_t pair : block_of(shape, tables, block)) {
      if (expert == no_expert || pair == shape.pairs()) continue;
      order.is_stable &= expert != previous || pair > order.pairs.back();
      order.pairs.push_back(pair);
      previous = expert;
    }
  }
  return order;
}

}  // namespace routerlab::align
