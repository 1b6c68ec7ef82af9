#include "stages/layout/layout_verifier.h"

#include <algorithm>

#include "core/support/content_hash.h"
#include "core/support/names.h"
#include "core/support/progress.h"
#include "core/support/random.h"
#include "stages/layout/reference.h"
#include "stages/layout/round_trip.h"
#include "verify/engine/whereabouts.h"

namespace routerlab {
namespace {

// The fixture's ids, and what engines make of them.
enum class Ids { routed, some_unrouted, repeated, skewed, all_unrouted };
constexpr auto enum_names(Ids /*tag*/) {
  return std::array{"the fixture's ids", "some ids -1", "some ids repeated", "every token on the last k experts",
                    "every id -1"};
}

// The weights stay, so that a kernel cannot pass by giving an unrouted slot its weight of zero.
RoutedTokens batch_of(const RoutedTokens& routed, int64_t tokens, Ids kind) {
  RoutedTokens batch{routed.experts, wrapped_rows(routed.ids, 0, tokens), wrapped_rows(routed.weights, 0, tokens)};
  const int64_t top_k = batch.ids.columns();
  Random random(0, tokens);
  for (int64_t token = 0; token < tokens && kind != Ids::routed; ++token) {
    const std::span<int32_t> ids = batch.ids.row<int32_t>(token);
    if (kind == Ids::all_unrouted || (kind == Ids::some_unrouted && token % 5 == 4)) {
      std::ranges::fill(ids, no_expert);
    } else if (kind == Ids::skewed) {
      for (int32_t slot = 0; slot < top_k; ++slot) ids[slot] = routed.experts - 1 - slot % routed.experts;
    } else if (token % 2 == 0) {
      const int64_t slot = random.below(top_k);
      ids[slot] = kind == Ids::repeated ? ids[(slot + 1) % top_k] : no_expert;
    }
  }
  return batch;
}

class LayoutVerifier {
 public:
  LayoutVerifier(const RoutedTokens& routed, const LayoutRun& run, LayoutClient& client, LayoutTier& result)
      : routed_(routed), run_(run), result_(result), trial_(client, result, run) {}

  void verify() {
    try {
      for (const int64_t size : run_.batch_sizes) check_tables(size, run_.parallelism.placings(routed_.experts));
      check_uneven_ranks();
      find_wrong_sizes();
      for (const int64_t size : run_.exchange_sizes) check_round_trips(size, Ids::routed);
      if (!run_.exchange_sizes.empty()) {
        // The awkward ids need one size, with several tokens if there is such a one.
        const auto size = std::lower_bound(run_.exchange_sizes.begin(), run_.exchange_sizes.end() - 1, 5);
        for (const Ids kind : {Ids::some_unrouted, Ids::repeated}) check_round_trips(*size, kind);
      }
    } catch (const TierCrash& crash) {
      result_.verdict = Verdict::crashed;
      result_.reason = fmt::format("at {}: {}", trial_.where(), crash.what());
    }
    trial_.conclude();
    if (result_.verdict == Verdict::pass && !run_.exchange_sizes.empty()) result_.round_trip_hash = hash_.hex();
  }

 private:
  void enter(const ExpertPlacement& placed, int64_t size, Ids kind, const std::string& more) {
    trial_.enter(fmt::format("{} {}, M = {}, {}{}", counted(placed.ranks, "rank"), name_of(placed.placement), size,
                             name_of(kind), more));
    show_progress(result_.name + ": " + trial_.where());
  }

  void check_tables(int64_t size, const std::vector<ExpertPlacement>& placings) {
    for (const Ids kind : {Ids::routed, Ids::some_unrouted, Ids::repeated, Ids::skewed, Ids::all_unrouted}) {
      if (kind != Ids::routed && size == 0) break;
      const RoutedTokens batch = batch_of(routed_, size, kind);
      for (const ExpertPlacement& placed : placings) {
        // The calling rank counts down from the last, whose expert map is the least like its global ids.
        const int rank = placed.ranks - 1 - calls_[placed.ranks]++ % placed.ranks;
        const LayoutShape shape{placed, rank, size, static_cast<int>(batch.ids.columns())};
        enter(placed, size, kind, fmt::format("; rank {}", rank));
        const bool replay = kind == Ids::routed && size > 0;  // without tokens, there may be nothing to capture
        const bool right = trial_.check_tables(shape, reference_layout(shape, batch.ids, batch.weights), replay);
        if (!right && !first_wrong_) first_wrong_ = {shape, kind};
      }
    }
  }

  // Whatever --ep says. A kernel for even shares only may refuse.
  void check_uneven_ranks() {
    const auto divides = [&](int64_t ranks) { return routed_.experts % ranks == 0; };
    if (!std::ranges::all_of(run_.parallelism.ranks, divides) || !result_.failures.empty()) return;
    Parallelism uneven = run_.parallelism;
    uneven.ranks = {2};
    while (divides(uneven.ranks.front())) ++uneven.ranks.front();
    try {
      check_tables(*std::lower_bound(run_.batch_sizes.begin(), run_.batch_sizes.end() - 1, 500),
                   uneven.placings(routed_.experts));
    } catch (const TierError& refusal) {
      result_.notes.push_back(fmt::format("It refused {} ranks, which do not divide E: {}", uneven.ranks.front(),
                                          split(trimmed(refusal.what()), '\n').back()));
    }
  }

  void find_wrong_sizes() {
    if (!first_wrong_) return;
    const WrongAt wrong_at = [this](int64_t size) {
      LayoutShape shape = first_wrong_->first;
      shape.tokens = size;
      enter(shape.placed, size, first_wrong_->second, fmt::format("; rank {}", shape.rank));
      const RoutedTokens batch = batch_of(routed_, size, first_wrong_->second);
      return trial_.has_wrong_tables(shape, reference_layout(shape, batch.ids, batch.weights));
    };
    SizeOutcomes tried = {{first_wrong_->first.tokens, true}};
    for (const int64_t size : run_.batch_sizes) {
      if (const std::optional<bool> is_wrong = wrong_at(size)) tried.emplace(size, *is_wrong);
    }
    result_.wrong_sizes = wrong_sizes_text(tried, wrong_at);
  }

  std::optional<Matrix> trip(const RoutedTokens& batch, Ids kind, const ExpertPlacement& placed) {
    const int senders = run_.parallelism.senders(placed.ranks);
    enter(placed, batch.ids.rows(), kind, fmt::format(", a round trip from {}", counted(senders, "rank")));
    return round_trip(trial_, batch, placed, senders, run_.parallelism.rows);
  }

  // One rank is always run, as what the others must equal.
  void check_round_trips(int64_t size, Ids kind) {
    RoutedTokens batch = batch_of(routed_, size, kind);
    batch.hidden = wrapped_rows(routed_.hidden, 0, size);
    const std::optional<Matrix> on_one_rank = trip(batch, kind, {routed_.experts});
    if (!on_one_rank) return;
    judge_round_trip(trial_, batch, run_.parallelism.rows, *on_one_rank);
    hash_.add(*on_one_rank);
    for (const ExpertPlacement& placed : run_.parallelism.placings(routed_.experts)) {
      const std::optional<Matrix> result = placed.ranks > 1 ? trip(batch, kind, placed) : std::nullopt;
      if (result && !trial_.record(LayoutCheck::rank_invariance, changed_bits(*result, *on_one_rank)))
        judge_round_trip(trial_, batch, run_.parallelism.rows, *result);
    }
  }

  const RoutedTokens& routed_;
  const LayoutRun& run_;
  LayoutTier& result_;
  LayoutTrial trial_;
  ContentHash hash_;
  std::optional<std::pair<LayoutShape, Ids>> first_wrong_;
  std::map<int, int> calls_;  // by the number of ranks
};

}  // namespace

void verify_layouts(const RoutedTokens& routed, const std::vector<ListedTier>& tiers, LayoutClient& client,
                    LayoutRun& run) {
  // A mistake in the last tier's name must not cost the others' results.
  run.tiers.resize(tiers.size());
  for (size_t i = 0; i < tiers.size(); ++i) client.open(tiers[i], run.tiers[i]);
  for (LayoutTier& result : run.tiers) {
    if (result.reason.empty()) LayoutVerifier(routed, run, client, result).verify();
  }
  clear_progress();
}

}  // namespace routerlab
