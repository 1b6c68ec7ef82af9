#include "stages/layout/routed_tokens.h"

#include <algorithm>

#include "core/model/options.h"
#include "core/support/error.h"
#include "core/support/progress.h"
#include "core/support/text.h"
#include "stages/route/judge/judge.h"

namespace routerlab {
namespace {

constexpr int64_t chunk_tokens = 2048;

void route_by_formula(const Fixture& chunk, int64_t first, RoutedTokens& routed) {
  const Tokens& tokens = chunk.tokens;
  const ReferenceLogits logits =
      tokens.hidden ? reference_logits(chunk.router, tokens.hidden) : exact_logits(tokens.logits);
  for (int64_t token = 0; token < tokens.count(); ++token) {
    const std::span<int32_t> ids = routed.ids.row<int32_t>(first + token);
    std::ranges::fill(ids, no_expert);
    if (!logits.finite(token) || tokens.padding(token)) continue;
    const TokenRouting routing = Truth{chunk.router, tokens, logits}.routing(token);
    std::ranges::copy(routing.ids, ids.begin());
    std::ranges::transform(reference_weights(chunk.router, routing.scores, routing.ids),
                           routed.weights.row<float>(first + token).begin(),
                           [](double weight) { return static_cast<float>(weight); });
  }
}

// Slots for shared experts follow the k, and stay on their own rank.
void route_as_recorded(const Fixture& chunk, const std::string& name, int64_t first, RoutedTokens& routed) {
  const Outputs& outputs = std::ranges::find(chunk.recordings, name, &Recording::name)->outputs;
  if (!outputs.ids || !outputs.weights || outputs.rows() < chunk.tokens.count())
    throw bad_input("the recording '{}' lacks ids or weights: leave out --routing to use the reference's", name);
  const Matrix ids = outputs.ids.as_int32();
  const int64_t top_k = routed.ids.columns();
  for (int64_t token = 0; token < chunk.tokens.count(); ++token) {
    std::copy_n(ids.row<int32_t>(token).begin(), top_k, routed.ids.row<int32_t>(first + token).begin());
    std::copy_n(outputs.weights.floats(token).begin(), top_k, routed.weights.row<float>(first + token).begin());
  }
}

void keep_rows(const Matrix& hidden, int64_t first, Matrix& kept) {
  const View view = kept.view();
  for (int64_t row = 0; row < hidden.rows() && first + row < view.rows; ++row) {
    const std::vector<float> values = hidden.floats(row);
    for (int64_t column = 0; column < view.columns; ++column) {
      const bool fits = std::isfinite(round_to(view.dtype, values[column]));
      write_element(view, first + row, column, fits ? values[column] : 0.0F);
    }
  }
}

}  // namespace

RoutedTokens route_tokens(const ReadTokens& read, const RouterSpec& spec, int64_t tokens, const std::string& recording,
                          int64_t rows_kept, const RowFormat& rows) {
  RoutedTokens routed{placed_experts(spec), Matrix(DType::int32, tokens, spec.rule.top_k),
                      Matrix(DType::fp32, tokens, spec.rule.top_k),
                      Matrix(rows.dtype, std::min(tokens, rows_kept), rows.hidden)};
  for (int64_t first = 0; first < tokens; first += chunk_tokens) {
    show_progress(fmt::format("routing token {} of {}", with_commas(first + 1), with_commas(tokens)));
    const Fixture chunk = read(first, std::min(chunk_tokens, tokens - first));
    recording.empty() ? route_by_formula(chunk, first, routed) : route_as_recorded(chunk, recording, first, routed);
    keep_rows(chunk.tokens.hidden, first, routed.hidden);
  }
  clear_progress();
  return routed;
}

std::vector<std::string> settle_routing(RoutedTokens& routed, const RouterSpec& spec) {
  std::vector<std::string> faults;
  const std::span<int32_t> ids = elements<int32_t>(routed.ids);
  const auto is_stray = [&](int32_t id) { return id < no_expert || id >= spec.experts; };
  if (const auto stray = std::ranges::find_if(ids, is_stray); stray != ids.end()) {
    faults.push_back(fmt::format("token {} has the id {}, which is neither -1 nor below E = {}",
                                 (stray - ids.begin()) / spec.rule.top_k, *stray, spec.experts));
    std::ranges::replace_if(ids, is_stray, no_expert);
  }
  if (const std::optional<int64_t> token =
          spec.hashed() || spec.has_given_ids ? std::nullopt : first_repeat(routed.ids))
    faults.push_back(fmt::format("token {} has a top-k id repeated, which only a hash table may cause", *token));
  std::ranges::replace_if(
      ids, [&](int32_t id) { return id >= routed.experts; }, no_expert);
  return faults;
}

}  // namespace routerlab
