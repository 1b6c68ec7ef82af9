// The steps after routing, and the buffers that each reads and writes (docs/parallelism.md).
#pragma once

#include <array>
#include <optional>
#include <string>

#include "core/model/expert_placement.h"
#include "core/tensor/tensors.h"

namespace routerlab {

constexpr auto enum_names(Placement /*tag*/) { return std::array{"contiguous", "round-robin"}; }

enum class LayoutStep { layout, dispatch, combine };
constexpr auto enum_names(LayoutStep /*tag*/) { return std::array{"layout", "dispatch", "combine"}; }

enum class LayoutBuffer {
  ids,
  weights,
  histogram,
  offsets,
  gather,
  scatter,
  gate_scales,
  tokens_per_rank,
  token_in_rank,
  expert_map,
  hidden,
  packed,
  packed_tokens,
  expert_rows,
  combined
};
constexpr auto enum_names(LayoutBuffer /*tag*/) {
  return std::array{"ids",     "weights",     "histogram",       "offsets",       "gather",
                    "scatter", "gate_scales", "tokens_per_rank", "token_in_rank", "expert_map",
                    "hidden",  "packed",      "packed_tokens",   "expert_rows",   "combined"};
}
constexpr size_t layout_buffer_count = enum_names(LayoutBuffer{}).size();

const std::vector<LayoutBuffer>& inputs_of(LayoutStep step);
const std::vector<LayoutBuffer>& outputs_of(LayoutStep step);
bool is_list(LayoutBuffer buffer);  // of one dimension

template <class T>
struct PerLayoutBuffer {
  T& operator[](LayoutBuffer buffer) { return all[static_cast<size_t>(buffer)]; }
  const T& operator[](LayoutBuffer buffer) const { return all[static_cast<size_t>(buffer)]; }

  std::array<T, layout_buffer_count> all;
};

// A table of one dimension is a single column. A buffer that is not in use is absent.
using LayoutMatrices = PerLayoutBuffer<Matrix>;

// Every element of a matrix, in row-major order.
template <class T>
std::span<T> elements(Matrix& matrix) {
  return {matrix.view().row<T>(0), static_cast<size_t>(matrix.rows() * matrix.columns())};
}
template <class T>
std::span<const T> elements(const Matrix& matrix) {
  return {matrix.view().row<T>(0), static_cast<size_t>(matrix.rows() * matrix.columns())};
}

// The rows that travel between ranks.
struct RowFormat {
  DType dtype = DType::bf16;
  int hidden = 0;  // 0 when a fixture has only logits
  int padded = 0;
};

// One rank's batch.
struct LayoutShape {
  ExpertPlacement placed;
  int rank = 0;
  int64_t tokens = 0;
  int top_k = 1;
  RowFormat rows;

  // Without data.
  View of(LayoutBuffer buffer) const;
  Matrix zeros(LayoutBuffer buffer) const;
};

// What the rows are padded for.
enum class Backend { deepep_ht, deepep_ll, multiple_of_128, multiple_of_256, none };
constexpr auto enum_names(Backend /*tag*/) {
  return std::array{"deepep-ht", "deepep-ll", "multiple-of-128", "multiple-of-256", "none"};
}

// The narrowest row that the back end takes and that holds `hidden` elements, if there is one.
std::optional<int> padded_hidden(Backend backend, int hidden, int element_bytes);
std::string backend_rule(Backend backend);
// Why it cannot serve this router on one of these numbers of ranks, whatever H is; or nothing.
std::string backend_obstacle(Backend backend, const RouterSpec& spec, const std::vector<int64_t>& ranks);

// Of `ranks`, `senders` hold tokens. They are evenly spaced, and take runs of a batch that differ by at most one token.
struct TokenShare {
  int64_t first = 0;
  int64_t count = 0;
};
std::vector<TokenShare> deal_tokens(int64_t tokens, int ranks, int senders);

// `count` rows from `first` on, wrapping round at the end.
inline Matrix wrapped_rows(const Matrix& matrix, int64_t first, int64_t count) {
  return gather_rows(matrix, run_of(first, count, matrix.rows()));
}

// The first token that lists an expert twice.
std::optional<int64_t> first_repeat(const Matrix& ids);

// What the steps are given: the tokens of a fixture, and where they were routed.
struct RoutedTokens {
  int experts = 0;
  Matrix ids;      // [tokens, k] int32
  Matrix weights;  // [tokens, k] fp32
  Matrix hidden;   // [tokens, H] in the activations' type. It may be absent, or have fewer rows
};

}  // namespace routerlab
