#include "stages/layout/shapes.h"

#include <fmt/format.h>
#include "core/model/options.h"

#include <algorithm>

namespace routerlab {
namespace {

using enum LayoutBuffer;

constexpr int high_throughput_row_bytes = 512;
constexpr std::array low_latency_sizes = {2048, 2560, 3072, 4096, 5120, 6144, 7168, 8192};

int round_up(int value, int multiple) { return (value + multiple - 1) / multiple * multiple; }

}  // namespace

const std::vector<LayoutBuffer>& inputs_of(LayoutStep step) {
  static const std::vector<LayoutBuffer> inputs[] = {
      {ids, weights}, {hidden, ids, tokens_per_rank, token_in_rank}, {expert_rows, ids, weights, scatter}};
  return inputs[static_cast<size_t>(step)];
}

const std::vector<LayoutBuffer>& outputs_of(LayoutStep step) {
  static const std::vector<LayoutBuffer> outputs[] = {
      {histogram, offsets, gather, scatter, gate_scales, tokens_per_rank, token_in_rank, expert_map},
      {packed, packed_tokens},
      {combined}};
  return outputs[static_cast<size_t>(step)];
}

bool is_list(LayoutBuffer buffer) {
  return std::ranges::count(std::array{ids, weights, token_in_rank, hidden, packed, expert_rows, combined}, buffer) ==
         0;
}

View LayoutShape::of(LayoutBuffer buffer) const {
  const auto list = [](DType dtype, int64_t count) { return dense(dtype, count, 1); };
  const int64_t pairs = tokens * top_k;
  const int64_t capacity = tokens * std::min(top_k, placed.ranks);
  switch (buffer) {
    case ids:
      return dense(DType::int32, tokens, top_k);
    case weights:
      return dense(DType::fp32, tokens, top_k);
    case histogram:
    case expert_map:
      return list(DType::int32, placed.experts);
    case offsets:
      return list(DType::int32, placed.experts + 1);
    case gather:
    case scatter:
      return list(DType::int32, pairs);
    case gate_scales:
      return list(DType::fp32, pairs);
    case tokens_per_rank:
      return list(DType::int32, placed.ranks);
    case token_in_rank:
      return dense(DType::uint8, tokens, placed.ranks);
    case packed:
      return dense(rows.dtype, capacity, rows.padded);
    case packed_tokens:
      return list(DType::int32, capacity);
    case expert_rows:
      return dense(rows.dtype, pairs, rows.padded);
    case hidden:
    case combined:
      return dense(rows.dtype, tokens, rows.hidden);
  }
  return {};
}

Matrix LayoutShape::zeros(LayoutBuffer buffer) const {
  const View shape = of(buffer);
  return {shape.dtype, shape.rows, shape.columns};
}

std::optional<int> padded_hidden(Backend backend, int columns, int element_bytes) {
  if (backend == Backend::deepep_ht) return round_up(columns, high_throughput_row_bytes / element_bytes);
  if (backend == Backend::multiple_of_128) return round_up(columns, 128);
  if (backend == Backend::multiple_of_256) return round_up(columns, 256);
  if (backend == Backend::none) return columns;
  const auto* size = std::ranges::lower_bound(low_latency_sizes, columns);
  return size == low_latency_sizes.end() ? std::nullopt : std::optional(*size);
}

std::string backend_rule(Backend backend) {
  if (backend == Backend::deepep_ht)
    return fmt::format("DeepEP high-throughput: rows in multiples of {} bytes", high_throughput_row_bytes);
  if (backend == Backend::deepep_ll)
    return fmt::format("DeepEP low-latency: H of {}", fmt::join(low_latency_sizes, ", "));
  if (backend == Backend::none) return "any H";
  return fmt::format("some MXFP4 expert kernels: H in multiples of {}", *padded_hidden(backend, 1, 1));
}

std::string backend_obstacle(Backend backend, const RouterSpec& spec, const std::vector<int64_t>& ranks) {
  constexpr int most_low_latency_slots = 11;
  if (backend != Backend::deepep_ht && backend != Backend::deepep_ll) return {};
  if (backend == Backend::deepep_ll && spec.rule.top_k > most_low_latency_slots)
    return fmt::format("k is {}, and it takes up to {}", spec.rule.top_k, most_low_latency_slots);
  for (const int64_t count : ranks) {
    if (backend == Backend::deepep_ht && count != 2 && count != 4 && count != 8)
      return fmt::format("within a node it takes 2, 4 or 8 ranks, not {}", count);
    if (placed_experts(spec) % count != 0)
      return fmt::format("{} experts do not divide among {} ranks", placed_experts(spec), count);
  }
  return {};
}

std::vector<TokenShare> deal_tokens(int64_t tokens, int ranks, int senders) {
  std::vector<TokenShare> shares(ranks);
  int64_t first = 0;
  for (int sender = 0; sender < senders; ++sender) {
    const int64_t count = tokens / senders + (sender < tokens % senders ? 1 : 0);
    shares[sender * ranks / senders] = {first, count};
    first += count;
  }
  return shares;
}

std::optional<int64_t> first_repeat(const Matrix& chosen) {
  for (int64_t token = 0; token < chosen.rows(); ++token) {
    const std::span<const int32_t> row = chosen.row<int32_t>(token);
    for (auto slot = row.begin(); slot != row.end(); ++slot) {
      if (*slot != no_expert && std::find(row.begin(), slot, *slot) != slot) return token;
    }
  }
  return std::nullopt;
}

}  // namespace routerlab
