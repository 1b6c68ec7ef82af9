#include "stages/route/recordings/flip_causes.h"

#include <algorithm>

#include "stages/route/judge/reference_routing.h"
#include "stages/route/judge/references.h"

namespace routerlab {
namespace {

References exact_routes(const Router& router, const Fixture& input, std::span<const int64_t> rows) {
  return References(
      std::make_shared<const Fixture>(Fixture{.router = router, .tokens = gather_rows(input.tokens, rows)}));
}

// Bare ids declare nothing, so they get the coarsest type that servers route in.
bool is_admissible(const References& references, int64_t index, const RecordedRows& side, int64_t row) {
  const Truth all = references.from_hidden_states();
  const std::array indices = {index};
  const Precision precision =
      side.fixture ? Precision::of(side.outputs, side.outputs.declaration) : Precision{DType::bf16, DType::bf16};
  Outputs chosen = gather_rows(side.outputs, std::array{row});
  chosen.logits = chosen.weights = {};
  chosen.declaration.logits_precision = precision.logits;
  chosen.declaration.scores_precision = precision.scores;
  return !judge({all.router, gather_rows(all.tokens, indices), all.logits.gather(indices)}, chosen)
              .faults.contains(checks::routing);
}

std::vector<int32_t> missing_from(std::span<const int32_t> others, std::span<const int32_t> ids) {
  std::vector<int32_t> only(ids.begin(), ids.end());
  std::erase_if(only, [&](int32_t id) { return std::ranges::count(others, id) > 0; });
  return only;
}

// Whether all the swapped experts rank equally by the side's own logits. Absent if it has none.
std::optional<bool> ranks_equally(const RecordedRows& side, int64_t row, const RouteFlip& flip) {
  if (!side.fixture) return std::nullopt;
  const Tokens& tokens = side.fixture->tokens;
  const Matrix& recorded = side.outputs.logits ? side.outputs.logits : tokens.logits;
  if (!recorded) return std::nullopt;
  const std::vector<float> narrow = recorded.floats(row);
  if (!std::ranges::all_of(narrow, [](float logit) { return std::isfinite(logit); })) return false;
  const TokenRouting routing =
      reference_routing(side.fixture->router, std::vector<double>(narrow.begin(), narrow.end()),
                        tokens.token_ids ? tokens.token_ids.row<int32_t>(row)[0] : 0,
                        tokens.given_ids ? tokens.given_ids.row<int32_t>(row) : std::span<const int32_t>());
  std::vector<int32_t> swapped = flip.only_first;
  swapped.insert(swapped.end(), flip.only_second.begin(), flip.only_second.end());
  const auto is_ranked = [&](int32_t id) { return id >= 0 && id < std::ssize(routing.ranking); };
  return !routing.is_listed && !flip.only_first.empty() && !flip.only_second.empty() &&
         std::ranges::all_of(swapped, is_ranked) &&
         std::ranges::all_of(swapped, [&](int32_t id) { return routing.ranking[id] == routing.ranking[swapped[0]]; });
}

bool is_tie(const RecordedRows& first, const RecordedRows& second, const RouteFlip& flip) {
  const std::optional<bool> ours = ranks_equally(first, flip.token, flip),
                            theirs = ranks_equally(second, flip.token, flip);
  return (ours || theirs) && ours.value_or(true) && theirs.value_or(true);
}

}  // namespace

std::vector<RouteFlip> explain_flips(const RecordedRows& first, const RecordedRows& second,
                                     const std::vector<int64_t>& rows, bool two_inputs) {
  std::vector<RouteFlip> flips;
  for (const int64_t row : rows) {
    flips.push_back({row, FlipCause::unknown, missing_from(second.ids(row), first.ids(row)),
                     missing_from(first.ids(row), second.ids(row))});
  }
  if (rows.empty() || (!first.fixture && !second.fixture)) return flips;
  const Fixture& a = first.fixture ? *first.fixture : *second.fixture;
  const Fixture& b = two_inputs ? *second.fixture : a;
  const References exact_a = exact_routes(a.router, a, rows), exact_b = exact_routes(b.router, b, rows);
  const References crossed = exact_routes(a.router, b, rows);
  for (int64_t index = 0; index < std::ssize(rows); ++index) {
    RouteFlip& flip = flips[index];
    const int64_t row = rows[index];
    const TokenRouting route_a = exact_a.from_hidden_states().routing(index);
    const std::vector<int32_t> ids_b = exact_b.from_hidden_states().routing(index).ids;
    const auto same_set = std::ranges::is_permutation;
    const bool strays = !same_set(first.ids(row), route_a.ids) || !same_set(second.ids(row), ids_b);
    flip.cause = is_tie(first, second, flip)                                              ? FlipCause::tie
                 : !two_inputs                                                            ? FlipCause::unknown
                 : same_set(route_a.ids, ids_b)                                           ? FlipCause::router
                 : strays                                                                 ? FlipCause::both
                 : same_set(crossed.from_hidden_states().routing(index).ids, route_a.ids) ? FlipCause::parameters
                                                                                          : FlipCause::input;
    const double margin = routing_margin(a.router, route_a);
    flip.margin = std::isfinite(margin) ? margin : 0;
    flip.beyond_tolerance = !is_admissible(exact_a, index, first, row) || !is_admissible(exact_b, index, second, row);
  }
  return flips;
}

}  // namespace routerlab
