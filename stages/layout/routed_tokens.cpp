#include "stages/layout/routed_tokens.h"

#include <algorithm>

#include "core/model/options.h"
#include "core/support/names.h"
#include "core/support/progress.h"
#include "core/support/random.h"
#include "runtime/client/tier_list.h"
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

Matrix batch_of_ids(const Matrix& ids, int64_t size, Ids kind, int experts) {
  Matrix batch = wrapped_rows(ids, 0, size);
  const int64_t top_k = batch.columns();
  Random random(0, size);
  for (int64_t token = 0; token < size && kind != Ids::routed; ++token) {
    const std::span<int32_t> row = batch.row<int32_t>(token);
    if (kind == Ids::all_unrouted || (kind == Ids::some_unrouted && token % 5 == 4)) {
      std::ranges::fill(row, no_expert);
    } else if (kind == Ids::skewed) {
      for (int32_t slot = 0; slot < top_k; ++slot) row[slot] = experts - 1 - slot % experts;
    } else if (token % 2 == 0) {
      const int64_t slot = random.below(top_k);
      row[slot] = kind == Ids::repeated ? row[(slot + 1) % top_k] : no_expert;
    }
  }
  return batch;
}

std::string remark_on(Ids kind) {
  constexpr std::array remarks = {"", ", some ids -1", ", some ids repeated", ", every token on the last k experts",
                                  ", every id -1"};
  return remarks.at(static_cast<size_t>(kind));
}

Recall recall_from(ReadTokens read, std::string recording) {
  return [read = std::move(read), recording = std::move(recording)](std::span<const int64_t> tokens) {
    const Fixture all = read(0, std::ranges::max(tokens) + 1);
    Fixture some{all.name, all.origin, all.provenance, all.router, gather_rows(all.tokens, tokens)};
    for (const Recording& one : all.recordings) {
      if (one.name == recording) some.recordings.push_back({one.name, gather_rows(one.outputs, tokens)});
    }
    return some;
  };
}

Recall recall_among(Recall all, std::span<const int64_t> tokens) {
  return [all = std::move(all), numbers = std::vector(tokens.begin(), tokens.end())](std::span<const int64_t> some) {
    std::vector<int64_t> original;
    for (const int64_t token : some) original.push_back(numbers[token]);
    return all(original);
  };
}

std::string chosen_routing(const FixtureSource& source, const StageRequest& request) {
  if (source.outline.spec.replicas > 0) {
    throw bad_input("{} has replicas, and the layout places each expert once: use a fixture without /router/replicas",
                    source.outline.name);
  }
  std::string name = request.flag("--routing", "reference");
  if (name == "reference" || std::ranges::count(source.recordings, recording_in(name)) > 0) return name;
  throw bad_input("--routing cannot be '{}': use reference or recorded:NAME. The recordings of {} are {}", name,
                  source.outline.name, source.recordings.empty() ? "none" : join(source.recordings, ", "));
}

std::string recording_in(const std::string& routing) {
  return routing.starts_with(recording_prefix) ? routing.substr(recording_prefix.size()) : "";
}

std::vector<Placement> chosen_placements(const StageRequest& request) {
  std::vector<Placement> chosen;
  for (const std::string& name :
       split(request.flag("--placement", request.verifying ? "contiguous,round-robin" : "contiguous"), ',')) {
    const auto placement = parse_name<Placement>(join(split(name, '_'), "-"), "--placement");
    if (std::ranges::count(chosen, placement) == 0) chosen.push_back(placement);
  }
  return chosen;
}

}  // namespace routerlab
