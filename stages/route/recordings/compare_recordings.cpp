#include "stages/route/recordings/compare_recordings.h"

#include <algorithm>

#include "core/support/names.h"
#include "core/support/progress.h"
#include "stages/route/judge/difference.h"
#include "stages/route/judge/reference_routing.h"
#include "stages/route/judge/references.h"
#include "stages/route/judge/replicas.h"
#include "verify/shards/chunks.h"

namespace routerlab {
namespace {

// A range of one side's tokens.
struct Side {
  Fixture fixture;
  Outputs outputs;

  Side(const NamedRecording& source, int64_t first, int64_t count)
      : fixture(source.file.read(first, count)),
        outputs(with_logical_ids(
            fixture.router.replicas,
            std::move(std::ranges::find(fixture.recordings, source.name, &Recording::name)->outputs))) {}

  const Matrix& input() const { return fixture.tokens.hidden ? fixture.tokens.hidden : fixture.tokens.logits; }
  std::span<const int32_t> ids(int64_t row) const {
    return outputs.ids.row<int32_t>(row).first(fixture.router.rule.top_k);
  }
};

References exact_routes(const Router& router, const Side& side, std::span<const int64_t> rows) {
  return References(
      std::make_shared<const Fixture>(Fixture{.router = router, .tokens = gather_rows(side.fixture.tokens, rows)}));
}

bool is_admissible(const References& references, int64_t row, const Side& side, int64_t token) {
  const Truth all = references.from_hidden_states();
  const std::array rows = {row};
  const Precision precision = Precision::of(side.outputs, side.outputs.declaration);
  Outputs chosen = gather_rows(side.outputs, std::array{token});
  chosen.logits = chosen.weights = {};
  chosen.declaration.logits_precision = precision.logits;
  chosen.declaration.scores_precision = precision.scores;
  return !judge({all.router, gather_rows(all.tokens, rows), all.logits.gather(rows)}, chosen)
              .faults.contains(checks::routing);
}

std::vector<int32_t> missing_from(std::span<const int32_t> others, std::span<const int32_t> ids) {
  std::vector<int32_t> only(ids.begin(), ids.end());
  std::erase_if(only, [&](int32_t id) { return std::ranges::count(others, id) > 0; });
  return only;
}

bool same_numbers(const Router& a, const Router& b) {
  const auto same = [&](Matrix Router::*array) { return (a.*array).floats() == (b.*array).floats(); };
  return a.rule == b.rule && a.hash_table == b.hash_table &&
         std::ranges::all_of(std::array{&Router::weight, &Router::bias, &Router::selection_bias, &Router::expert_scale,
                                        &Router::image_bias},
                             same);
}

void explain_flips(RecordingComparison& result, const Side& a, const Side& b, const std::vector<int64_t>& flipped,
                   int64_t first_token) {
  if (flipped.empty()) return;
  const References exact_a = exact_routes(a.fixture.router, a, flipped);
  const References exact_b = exact_routes(b.fixture.router, b, flipped);
  const References crossed = exact_routes(a.fixture.router, b, flipped);
  for (int64_t row = 0; row < std::ssize(flipped); ++row) {
    const int64_t token = flipped[row];
    const TokenRouting route_a = exact_a.from_hidden_states().routing(row);
    const std::vector<int32_t> ids_b = exact_b.from_hidden_states().routing(row).ids;
    const auto same_set = std::ranges::is_permutation;
    const bool strays = !same_set(a.ids(token), route_a.ids) || !same_set(b.ids(token), ids_b);
    const FlipCause cause = !result.two_inputs             ? FlipCause::unknown
                            : same_set(route_a.ids, ids_b) ? FlipCause::router
                            : strays                       ? FlipCause::both
                            : same_set(crossed.from_hidden_states().routing(row).ids, route_a.ids)
                                ? FlipCause::parameters
                                : FlipCause::input;
    const double margin = routing_margin(a.fixture.router, route_a);
    const RouteFlip flip{first_token + token,
                         cause,
                         missing_from(b.ids(token), a.ids(token)),
                         missing_from(a.ids(token), b.ids(token)),
                         std::isfinite(margin) ? margin : 0,
                         !is_admissible(exact_a, row, a, token) || !is_admissible(exact_b, row, b, token)};
    ++result.flips_by_cause[name_of(cause)];
    result.flips_beyond_tolerance += flip.beyond_tolerance ? 1 : 0;
    if (result.flips.size() < RecordingComparison::most_flips_kept) result.flips.push_back(flip);
  }
}

void compare_weights(RecordingComparison& result, const Side& a, const Side& b, int64_t token) {
  const std::vector<float> ours = a.outputs.weights.floats(token);
  const std::vector<float> theirs = b.outputs.weights.floats(token);
  for (size_t slot = 0; slot < a.ids(token).size(); ++slot) {
    const auto their_slot = std::ranges::find(b.ids(token), a.ids(token)[slot]) - b.ids(token).begin();
    const double gap = std::fabs(static_cast<double>(ours[slot]) - theirs[their_slot]);
    if (std::isfinite(gap)) result.max_weight_difference = std::max(result.max_weight_difference, gap);
  }
}

void compare_range(RecordingComparison& result, const Side& a, const Side& b, int64_t first_token) {
  const auto finite = [](const std::vector<float>& row) {
    return std::ranges::all_of(row, [](float value) { return std::isfinite(value); });
  };
  std::vector<bool> counted_rows(a.outputs.rows());
  std::vector<int64_t> flipped;
  for (int64_t token = 0; token < a.outputs.rows(); ++token) {
    const std::vector<float> ours = a.input().floats(token);
    const std::vector<float> theirs = b.input().floats(token);
    if (a.fixture.tokens.padding(token) || b.fixture.tokens.padding(token) || !finite(ours) || !finite(theirs))
      continue;
    counted_rows[token] = true;
    result.inputs_differing += ours != theirs ? 1 : 0;
    for (size_t i = 0; i < ours.size(); ++i) {
      const double gap = std::fabs(static_cast<double>(ours[i]) - theirs[i]);
      result.max_input_difference = std::max(result.max_input_difference, gap);
    }
    if (!std::ranges::is_permutation(a.ids(token), b.ids(token))) {
      flipped.push_back(token);
    } else if (result.has_weights) {
      compare_weights(result, a, b, token);
    }
  }
  const Difference found =
      compare_rows(a.outputs, b.outputs, a.outputs.rows(), [&](int64_t row) { return counted_rows[row]; }).difference;
  accumulate(result.difference, found);
  result.difference.ulp_dtype = found.ulp_dtype;
  explain_flips(result, a, b, flipped, first_token);
}

void require_comparable(const RecordingComparison& result, const Side& a, const Side& b) {
  const FixtureSummary& first = result.first.fixture;
  const FixtureSummary& second = result.second.fixture;
  const auto shape = [](const FixtureSummary& one) {
    return std::tuple(one.tokens, one.spec.hidden, one.spec.experts, one.spec.rule.top_k, one.spec.vocabulary);
  };
  if (shape(first) != shape(second)) {
    throw bad_input("{} has {} at {}, and {} has {} at {}: record the same tokens of the same layer on both sides",
                    first.name, counted(first.tokens, "token"), describe_shape(first.spec), second.name,
                    counted(second.tokens, "token"), describe_shape(second.spec));
  }
  for (const auto& [side, named] : {std::pair(&a, &result.first), std::pair(&b, &result.second)}) {
    if (!side->outputs.ids) {
      throw bad_input("the recording '{}' of {} has no expert_ids: record or import them too", named->recording,
                      named->fixture.name);
    }
  }
}

}  // namespace

RecordingComparison compare_recordings(const NamedRecording& first, const NamedRecording& second, bool two_inputs) {
  RecordingComparison result{.first = {first.file.summary(), first.name},
                             .second = {second.file.summary(), second.name},
                             .two_inputs = two_inputs};
  const Side a(first, 0, 1);
  const Side b(second, 0, 1);
  require_comparable(result, a, b);
  result.same_router = same_numbers(a.fixture.router, b.fixture.router);
  result.has_weights = a.outputs.weights && b.outputs.weights;
  for (int64_t token = 0; token < first.file.tokens(); token += usual_chunk_tokens) {
    show_progress(fmt::format("comparing token {} of {}", token, first.file.tokens()));
    compare_range(result, Side(first, token, usual_chunk_tokens), Side(second, token, usual_chunk_tokens), token);
  }
  clear_progress();
  if (result.difference.tokens == 0)
    throw bad_input("every token is padding or not finite on one side: nothing is left");
  return result;
}

}  // namespace routerlab
