#include "stages/layout/reference.h"

#include <algorithm>
#include <utility>

namespace routerlab {

std::vector<std::vector<int32_t>> experts_by_rank(const ExpertPlacement& placed) {
  std::vector<std::vector<int32_t>> held(placed.ranks);
  for (int32_t expert = 0; expert < placed.experts; ++expert) held[expert % placed.ranks].push_back(expert);
  if (placed.placement == Placement::round_robin) return held;
  int32_t next = 0;
  for (std::vector<int32_t>& experts : held) {
    for (int32_t& expert : experts) expert = next++;
  }
  return held;
}

LayoutMatrices reference_layout(const LayoutShape& shape, Matrix ids, Matrix weights) {
  LayoutMatrices tables;
  for (const LayoutBuffer table : outputs_of(LayoutStep::layout)) tables[table] = shape.zeros(table);
  const auto integers = [&](LayoutBuffer table) { return elements<int32_t>(tables[table]); };
  for (const LayoutBuffer table : {LayoutBuffer::gather, LayoutBuffer::scatter, LayoutBuffer::expert_map})
    std::ranges::fill(integers(table), -1);

  std::vector<std::vector<int32_t>> pairs_of(shape.placed.experts);
  const std::span<const int32_t> flat_ids = elements<int32_t>(ids);
  for (int32_t pair = 0; pair < std::ssize(flat_ids); ++pair) {
    if (flat_ids[pair] != no_expert) pairs_of.at(flat_ids[pair]).push_back(pair);
  }

  int32_t place = 0;
  for (int32_t expert = 0; expert < shape.placed.experts; ++expert) {
    for (const int32_t pair : pairs_of[expert]) {
      integers(LayoutBuffer::gather)[place] = pair;
      elements<float>(tables[LayoutBuffer::gate_scales])[place] = elements<float>(weights)[pair];
      integers(LayoutBuffer::scatter)[pair] = place++;
    }
    integers(LayoutBuffer::histogram)[expert] = static_cast<int32_t>(pairs_of[expert].size());
    integers(LayoutBuffer::offsets)[expert + 1] = place;
  }

  const std::vector<std::vector<int32_t>> held = experts_by_rank(shape.placed);
  for (int rank = 0; rank < shape.placed.ranks; ++rank) {
    for (const int32_t expert : held[rank]) {
      for (const int32_t pair : pairs_of[expert]) {
        uint8_t& goes = tables[LayoutBuffer::token_in_rank].row<uint8_t>(pair / shape.top_k)[rank];
        integers(LayoutBuffer::tokens_per_rank)[rank] += 1 - std::exchange(goes, 1);
      }
    }
  }
  int32_t local = 0;
  for (const int32_t expert : held[shape.rank]) integers(LayoutBuffer::expert_map)[expert] = local++;

  tables[LayoutBuffer::ids] = std::move(ids);
  tables[LayoutBuffer::weights] = std::move(weights);
  return tables;
}

}  // namespace routerlab
