#include "stages/route/recordings/compare_recordings.h"

#include <algorithm>

#include "core/support/names.h"
#include "core/support/progress.h"
#include "stages/route/judge/difference.h"
#include "stages/route/recordings/flip_causes.h"
#include "stages/route/recordings/pairing.h"
#include "verify/shards/chunks.h"

namespace routerlab {
namespace {

constexpr int64_t most_position_bins = 64;

const Matrix& input_of(const Fixture& fixture) {
  return fixture.tokens.hidden ? fixture.tokens.hidden : fixture.tokens.logits;
}

bool same_numbers(const Router& a, const Router& b) {
  const auto same = [&](Matrix Router::*array) { return (a.*array).floats() == (b.*array).floats(); };
  return a.rule == b.rule && a.hash_table == b.hash_table &&
         std::ranges::all_of(std::array{&Router::weight, &Router::bias, &Router::selection_bias, &Router::expert_scale,
                                        &Router::image_bias},
                             same);
}

bool is_comparable(const RecordedRows& side, int64_t row) {
  const auto is_finite = [](float value) { return std::isfinite(value); };
  return side.has_route(row) && (!side.fixture || std::ranges::all_of(input_of(*side.fixture).floats(row), is_finite));
}

bool is_same_token(const RecordedRows& a, const RecordedRows& b, int64_t row) {
  if (!a.fixture || !b.fixture || !a.fixture->tokens.token_ids || !b.fixture->tokens.token_ids) return true;
  return a.fixture->tokens.token_ids.row<int32_t>(row)[0] == b.fixture->tokens.token_ids.row<int32_t>(row)[0];
}

void compare_inputs(RecordingComparison& result, const RecordedRows& a, const RecordedRows& b, int64_t row) {
  const std::vector<float> ours = input_of(*a.fixture).floats(row), theirs = input_of(*b.fixture).floats(row);
  result.inputs_differing += ours != theirs ? 1 : 0;
  for (size_t i = 0; i < ours.size(); ++i)
    raise_to(result.max_input_difference, std::fabs(static_cast<double>(ours[i]) - theirs[i]));
}

void compare_weights(RecordingComparison& result, const RecordedRows& a, const RecordedRows& b, int64_t row) {
  const std::vector<float> ours = a.outputs.weights.floats(row), theirs = b.outputs.weights.floats(row);
  for (size_t slot = 0; slot < a.ids(row).size(); ++slot) {
    const auto their_slot = std::ranges::find(b.ids(row), a.ids(row)[slot]) - b.ids(row).begin();
    const double gap = std::fabs(static_cast<double>(ours[slot]) - theirs[their_slot]);
    if (std::isfinite(gap)) raise_to(result.max_weight_difference, gap);
  }
}

void require_same_shape(const FixtureSummary& first, const FixtureSummary& second) {
  const auto shape = [](const RouterSpec& spec) { return std::tuple(spec.hidden, spec.experts, spec.vocabulary); };
  if (shape(first.spec) == shape(second.spec)) return;
  throw bad_input("{} has {}, and {} has {}: record the same tokens of the same layer on both sides", first.name,
                  describe_shape(first.spec), second.name, describe_shape(second.spec));
}

// These causes rest on each side's own input.
void withdraw_causes(RecordingComparison& result, const std::vector<FlipCause>& causes) {
  for (RouteFlip& flip : result.flips) {
    if (std::ranges::count(causes, flip.cause) > 0) flip.cause = FlipCause::unknown;
  }
  for (const FlipCause cause : causes) {
    if (const auto node = result.flips_by_cause.extract(name_of(cause)))
      result.flips_by_cause[name_of(FlipCause::unknown)] += node.mapped();
  }
}

class SideComparer {
 public:
  SideComparer(const RecordedSide& first, const RecordedSide& second)
      : pairing_(pair_sides(first, second)), has_flipped_(first.front().tokens) {
    all_.mismatches = pairing_.mismatches;
    all_.notes = pairing_.notes;
    all_.positions_per_bin = (first.front().tokens - 1) / most_position_bins + 1;
  }

  Disagreement compare() && {
    for (const LayerPair& pair : pairing_.layers) all_.layers.push_back(compare_layer(pair));
    clear_progress();
    std::erase_if(all_.layers, [](const RecordingComparison& layer) { return layer.difference.tokens == 0; });
    if (all_.layers.empty() && all_.mismatches.empty())
      throw bad_input("every token is padding or not finite on one side: nothing is left");
    all_.tokens_flipped = std::ranges::count(has_flipped_, true);
    return std::move(all_);
  }

 private:
  RecordingComparison compare_layer(const LayerPair& pair) {
    const RecordedLayer &first = *pair.first, &second = *pair.second;
    const bool has_both = !first.is_bare() && !second.is_bare();
    std::error_code ignored;
    RecordingComparison result{.layer = first.number.empty() || pair.renumbers_first() ? second.number : first.number,
                               .first = {first.summary(), first.recording, first.path},
                               .second = {second.summary(), second.recording, second.path},
                               .two_inputs = has_both && pair.numbers.empty() &&
                                             !std::filesystem::equivalent(first.path, second.path, ignored)};
    if (has_both) require_same_shape(result.first.fixture, result.second.fixture);
    result.tokens_by_position.resize((first.tokens - 1) / all_.positions_per_bin + 1);
    result.flips_by_position = result.tokens_by_position;
    const auto read_first = first.open(), read_second = second.open();
    bool both_have_logits = false;
    for (const Stretch& stretch : pairing_.tokens) {
      for (int64_t token = stretch.first, end = token + stretch.count; token < end; token += usual_chunk_tokens) {
        show_progress(fmt::format("comparing token {} of {}", token, first.path));
        const int64_t count = std::min(usual_chunk_tokens, end - token);
        RecordedRows a = read_first(token, count), b = read_second(token + stretch.shift, count);
        if (!pair.numbers.empty()) map_back(pair.renumbers_first() ? a : b, pair.numbers);
        if (result.two_inputs) result.same_router = same_numbers(a.fixture->router, b.fixture->router);
        result.has_weights = a.outputs.weights && b.outputs.weights;
        both_have_logits = a.outputs.logits && b.outputs.logits;
        compare_range(result, a, b, token);
      }
    }
    // Only logits that fit the hidden states show that a side really had them.
    result.borrowed = result.two_inputs && result.inputs_differing == 0 && result.same_router &&
                      result.flips_by_cause.contains(name_of(FlipCause::router)) &&
                      (!both_have_logits || result.flips_beyond_tolerance > 0);
    if (result.borrowed) withdraw_causes(result, {FlipCause::router});
    if (pair.is_unrelated && result.inputs_differing > 0)
      withdraw_causes(result, {FlipCause::router, FlipCause::input, FlipCause::parameters, FlipCause::both});
    return result;
  }

  // Its router and logits are in the other numbering, so only its ids and weights can be used.
  static void map_back(RecordedRows& side, const Renumbering& numbers) {
    side.outputs.ids = side.routes();
    renumber(side.outputs.ids, numbers);
    side.outputs.logits = side.outputs.wide_ids = {};
    side.fixture.reset();
  }

  void compare_range(RecordingComparison& result, const RecordedRows& a, const RecordedRows& b, int64_t first_token) {
    std::vector<bool> counts(a.outputs.rows());
    std::vector<int64_t> flipped;
    for (int64_t row = 0; row < a.outputs.rows(); ++row) {
      if (!is_comparable(a, row) || !is_comparable(b, row) || !is_same_token(a, b, row)) continue;
      counts[row] = true;
      ++result.tokens_by_position[(first_token + row) / all_.positions_per_bin];
      if (result.two_inputs) compare_inputs(result, a, b, row);
      if (!std::ranges::is_permutation(a.ids(row), b.ids(row))) {
        flipped.push_back(row);
      } else if (result.has_weights) {
        compare_weights(result, a, b, row);
      }
    }
    const Difference found =
        compare_rows(a.outputs, b.outputs, a.outputs.rows(), [&](int64_t row) { return counts[row]; }).difference;
    accumulate(result.difference, found);
    result.difference.ulp_dtype = found.ulp_dtype;
    for (RouteFlip& flip : explain_flips(a, b, flipped, result.two_inputs)) {
      flip.token += first_token;
      flip.is_first = !has_flipped_[flip.token];
      has_flipped_[flip.token] = true;
      ++result.flips_by_cause[name_of(flip.cause)];
      ++result.flips_by_position[flip.token / all_.positions_per_bin];
      result.flips_beyond_tolerance += flip.beyond_tolerance ? 1 : 0;
      result.first_flips += flip.is_first ? 1 : 0;
      if (result.flips.size() < Disagreement::most_flips_kept / pairing_.layers.size())
        result.flips.push_back(std::move(flip));
    }
  }

  const Pairing pairing_;
  std::vector<bool> has_flipped_;
  Disagreement all_;
};

}  // namespace

Disagreement compare_sides(const RecordedSide& first, const RecordedSide& second) {
  return SideComparer(first, second).compare();
}

}  // namespace routerlab
