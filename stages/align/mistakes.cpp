#include "stages/align/mistakes.h"

#include <fmt/format.h>

#include <bit>
#include <functional>
#include <numeric>

#include "stages/align/judge.h"

namespace routerlab::align {
namespace {

// The tables would be right for a question that was misread in this way.
struct Misreading {
  std::string sentence;
  std::function<void(Routing&)> apply;
};

void drop_repeats(Routing& routing) {
  for (auto row = routing.ids.begin(); row != routing.ids.end(); row += routing.shape.top_k) {
    for (auto slot = row; slot != row + routing.shape.top_k; ++slot) {
      if (std::find(row, slot, *slot) != slot) *slot = no_expert;
    }
  }
}

void use_global_ids(Routing& routing, bool of_every_expert) {
  for (int32_t id = 0; id < routing.shape.experts; ++id) {
    if (of_every_expert || routing.local_ids[id] != no_expert) routing.local_ids[id] = id;
  }
  routing.local_experts = routing.shape.experts;
}

std::vector<Misreading> misreadings(const Shape& shape) {
  const auto unrouted_as = [](int32_t id) {
    return [id](Routing& it) { std::ranges::replace(it.ids, no_expert, id); };
  };
  std::vector<Misreading> all = {
      {"An id of -1 wraps round to the last expert.", unrouted_as(shape.experts - 1)},
      {"An id of -1 is taken for expert 0.", unrouted_as(0)},
      {"A repeated top-k id counts only once, as in a bit matrix. If the ids never repeat, decline such batches.",
       drop_repeats},
      {"It ignores expert_map.", [](Routing& it) { use_global_ids(it, true); }},
      {"A global id is used as a local one.", [](Routing& it) { use_global_ids(it, false); }},
      {"Other ranks' experts are taken for local expert 0.",
       [](Routing& it) {
         std::ranges::replace(it.local_ids, no_expert, 0);
         it.local_experts = std::max(it.local_experts, 1);
       }},
      {"The last expert's pairs are left out.",
       [](Routing& it) { std::ranges::replace(it.ids, it.shape.experts - 1, no_expert); }}};
  for (const int size : {8, 16, 32, 64, 128, 256}) {
    all.push_back({fmt::format("It pads to blocks of {}, whatever block_size is.", size),
                   [size](Routing& it) { it.shape.block_size = size; }});
  }
  const auto only_first = [](int64_t count) {
    return [count](Routing& it) { std::fill(it.ids.begin() + count, it.ids.end(), no_expert); };
  };
  // The widest tile first, since a narrower one often leaves the same pairs out.
  for (int64_t tile = int64_t{1} << 16; tile >= 32; tile /= 2) {
    if (tile >= shape.pairs()) continue;
    all.push_back({fmt::format("It reads only the first {} pairs.", tile), only_first(tile)});
    all.push_back({fmt::format("It drops the pairs after the last whole tile of {} or fewer.", tile),
                   only_first(shape.pairs() / tile * tile)});
  }
  return all;
}

// The tables with each entry of one of them changed.
template <class Change>
Tensors with_changed(Tensors tables, const char* name, Change change) {
  for (int32_t& entry : elements<int32_t>(tables[name])) entry = change(entry);
  return tables;
}

// A pair that has the padding's number cannot be told from padding, so it is not looked for.
std::string wrong_padding(const Routing& routing, const Tensors& tables) {
  const auto pairs = static_cast<int32_t>(routing.shape.pairs());
  for (const int32_t padding : {unwritten_id, -1, 0, static_cast<int32_t>(routing.shape.tokens), pairs - 1}) {
    if (std::ranges::count(entries(tables, sorted_token_ids), padding) < 2) continue;
    Routing others = routing;
    if (padding >= 0 && padding < pairs) others.ids[padding] = no_expert;
    const auto mend = [&](int32_t entry) { return entry == padding ? pairs : entry; };
    if (!pair_fault(others, with_changed(tables, sorted_token_ids, mend)).empty()) continue;
    return padding == unwritten_id ? "It does not write the padding of sorted_token_ids, which must be M k."
                                   : fmt::format("It pads sorted_token_ids with {}, and not with M k.",
                                                 padding == routing.shape.tokens && padding > 1 ? "M"
                                                 : padding > 0                                  ? "M k - 1"
                                                               : std::to_string(padding));
  }
  return {};
}

bool lists_tokens(const Routing& routing, const Tensors& tables) {
  const Shape& shape = routing.shape;
  const std::span<const int32_t> listed = entries(tables, sorted_token_ids);
  const std::span<const int32_t> owners = entries(tables, expert_ids);
  const int64_t places = std::min(
      {int64_t{entries(tables, num_tokens_post_pad)[0]}, std::ssize(listed), std::ssize(owners) * shape.block_size});
  int64_t found = 0;
  for (int64_t place = 0; place < places; ++place) {
    const int64_t token = listed[place];
    const int32_t expert = owners[place / shape.block_size];
    if (token == shape.pairs() || token == shape.tokens || expert == no_expert) continue;
    const auto is_its_expert = [&](int64_t pair) { return routing.expert_of(pair) == expert; };
    if (token < 0 || token > shape.tokens ||
        std::ranges::none_of(run_of(token * shape.top_k, shape.top_k), is_its_expert))
      return false;
    ++found;
  }
  const std::vector<int64_t> counts = routing.counts();
  return shape.top_k > 1 && found > 1 && found == std::reduce(counts.begin(), counts.end());
}

std::string wrong_count(const Routing& routing, const Tensors& tables) {
  const int64_t size = routing.shape.block_size;
  const std::vector<int64_t> counts = routing.counts();
  const auto sum_of = [&](auto places) {
    return std::transform_reduce(counts.begin(), counts.end(), int64_t{0}, std::plus(), places);
  };
  const int64_t got = entries(tables, num_tokens_post_pad)[0];
  const int64_t right = sum_of([&](int64_t count) { return routing.shape.blocks_for(count) * size; });
  if (got == right) return {};
  const std::pair<int64_t, const char*> known[] = {
      {sum_of(std::identity()), "num_tokens_post_pad leaves out the padding."},
      {right / size, "num_tokens_post_pad counts blocks, and not places."},
      {sum_of([&](int64_t count) { return count / size * size; }), "It rounds each expert down to whole blocks."},
      {sum_of([&](int64_t count) { return (count / size + 1) * size; }),
       "It gives an expert count / B + 1 blocks, which is one too many where B divides the count."},
      {sum_of([&](int64_t count) { return count == 0 ? 0 : (count / size + 1) * size; }),
       "It adds a whole block of padding to an expert that fills its blocks."},
      {sum_of([&](int64_t count) { return std::max<int64_t>(routing.shape.blocks_for(count), 1) * size; }),
       "It gives a block to each expert that has no pair."}};
  const auto* fitting = std::ranges::find(known, got, [](const auto& one) { return one.first; });
  return fitting == std::end(known) || got == 0 ? "" : fitting->second;
}

std::string wrong_blocks(const Routing& routing, const Tensors& tables) {
  if (!tables[sorted_token_ids] || !tables[expert_ids] || !tables[num_tokens_post_pad]) return {};
  if (std::string found = wrong_count(routing, tables); !found.empty()) return found;
  if (pair_fault(routing, tables).empty()) return {};
  if (std::string found = wrong_padding(routing, tables); !found.empty()) return found;
  if (lists_tokens(routing, tables)) return "sorted_token_ids holds tokens, and not pairs: a pair is token x k + slot.";
  const auto lower = [](int32_t bucket) { return bucket == no_expert ? bucket : bucket - 1; };
  return pair_fault(routing, with_changed(tables, expert_ids, lower)).empty()
             ? "expert_ids holds the expert plus 1, as a bucket's number."
             : "";
}

std::string wrong_padded_tables(const Routing& routing, const Tensors& tables) {
  const auto is_mended = [&](const char* name, auto change) {
    const Tensors alone = {{name, tables[name]}};
    return tables[name] && !table_fault(routing, alone).empty() &&
           table_fault(routing, with_changed(alone, name, change)).empty();
  };
  if (is_mended(token_offs_pad, [&](int32_t places) { return places / routing.shape.block_size; }))
    return "token_offs_pad counts places, and not blocks.";
  const auto swapped = [](int32_t entry) {
    return std::bit_cast<int32_t>(std::rotl(std::bit_cast<uint32_t>(entry), 16));
  };
  if (is_mended(block_pid_map, swapped)) return "block_pid_map has the expert in its upper half, and not the block.";
  int32_t previous = no_expert;
  int32_t block = 0;
  const auto renumbered = [&](int32_t entry) {
    block = entry % pid_block_unit == previous ? block + 1 : 0;
    previous = entry % pid_block_unit;
    return entry < 0 || block > INT16_MAX ? entry : block * pid_block_unit + previous;
  };
  return is_mended(block_pid_map, renumbered) ? "block_pid_map does not number each expert's blocks from 0." : "";
}

}  // namespace

std::string find_mistake(const Routing& routing, const Tensors& tables) {
  for (const Misreading& misreading : misreadings(routing.shape)) {
    Routing misread = routing;
    misreading.apply(misread);
    if (table_fault(misread, tables).empty()) return misreading.sentence;
  }
  const std::string found = wrong_blocks(routing, tables);
  return found.empty() ? wrong_padded_tables(routing, tables) : found;
}

}  // namespace routerlab::align
