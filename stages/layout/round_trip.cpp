#include "stages/layout/round_trip.h"

#include <utility>

#include "core/support/content_hash.h"
#include "core/support/names.h"
#include "core/support/progress.h"
#include "stages/layout/info.h"

namespace routerlab {
namespace {

// What a rank receives: the tokens that have an expert there, with local ids, and -1 for every other rank's expert.
RoutedTokens received_by(const RoutedTokens& batch, const ExpertPlacement& placed, int rank) {
  const RankExperts experts(placed, rank);
  std::vector<int64_t> tokens = run_of(0, batch.ids.rows());
  std::erase_if(tokens, [&](int64_t token) {
    return std::ranges::none_of(batch.ids.row<int32_t>(token), [&](int32_t id) { return experts.holds(id); });
  });
  RoutedTokens received{placed.count_on(rank), gather_rows(batch.ids, tokens), gather_rows(batch.weights, tokens)};
  for (int32_t& id : elements<int32_t>(received.ids)) id = experts.local_id(id);
  return received;
}

std::string changed_bits(const Matrix& result, const Matrix& on_one_rank) {
  const int64_t byte = std::ranges::mismatch(result.bytes(), on_one_rank.bytes()).in1 - result.bytes().begin();
  const int64_t token = byte / result.view().row_bytes();
  const int64_t column = byte % result.view().row_bytes() / size_of(result.dtype());
  return fmt::format("combined[{}, {}] is {}, and {} on one rank: add the slots in their own order, not rank by rank",
                     token, column, result.floats(token)[column], on_one_rank.floats(token)[column]);
}

class RoundTrips {
 public:
  RoundTrips(Subject& subject, const LayoutTrial& trial, int64_t size)
      : subject_(subject), trial_(trial), plan_(trial.plan()), size_(size), batch_(trial.batch(size, true)) {}

  // Returns whether they passed. One rank is always run, as what the others must equal.
  bool check(ContentHash& hash) {
    const Matrix on_one_rank = trip({batch_.experts});
    hash.add(on_one_rank);
    for (const ExpertPlacement& placed : plan_.parallelism.placings(batch_.experts)) {
      if (placed.ranks == 1 || failed_) continue;
      const Matrix result = trip(placed);
      if (failed_) break;
      subject_.tally.ran(checks::rank_invariance);
      if (result == on_one_rank) continue;
      Judgement judgement;
      judgement.add_fault(checks::rank_invariance, -1, no_expert, [&] {
        return fmt::format("{} ({})", changed_bits(result, on_one_rank), trial_.describe(placed));
      });
      count(judgement, [] { return Diagnosis{FaultKind::variance, "Its sums depend on the ranks."}; });
    }
    return !failed_;
  }

 private:
  Matrix trip(const ExpertPlacement& placed) {
    const int senders = plan_.parallelism.senders(placed.ranks);
    const std::string where =
        fmt::format("{}, a round trip from {}", trial_.describe(placed), counted(senders, "rank"));
    show_progress(fmt::format("{} at M = {}: {}", subject_.result.name, size_, where));
    const int top_k = static_cast<int>(batch_.ids.columns());
    Matrix all(plan_.rows.dtype, size_, plan_.rows.hidden);
    bool idle_rank_tried = false;  // one shows that each step takes M = 0
    for (int rank = 0; const TokenShare& share : deal_tokens(size_, placed.ranks, senders)) {
      const auto own = [&](const Matrix& whole) { return wrapped_rows(whole, share.first, share.count); };
      const RoutedTokens sent{batch_.experts, own(batch_.ids), own(batch_.weights), own(batch_.hidden)};
      const LayoutShape shape{placed, rank, share.count, top_k, plan_.rows};
      const auto doing = [&](const char* what) { return fmt::format("{}; rank {} {}", where, rank, what); };
      if (share.count > 0 || !std::exchange(idle_rank_tried, true)) {
        run(LayoutStep::layout, shape, sent, doing("sending"));
        run(LayoutStep::dispatch, shape, sent, doing("sending"));
        const Returned result = run(LayoutStep::combine, shape, sent, doing("combining"));
        if (!failed_) std::ranges::copy(result.tensors["combined"].bytes(), all.view().row(share.first));
      }
      if (const RoutedTokens received = received_by(batch_, placed, rank); received.experts > 0) {
        run(LayoutStep::layout, {{received.experts}, 0, received.ids.rows(), top_k}, received,
            doing("sorting what it received, by local ids"));
      }
      ++rank;
    }
    return all;
  }

  // Our own tier stands in for a step that the subject does not do, or declines.
  Returned run(LayoutStep step, const LayoutShape& shape, const RoutedTokens& tokens, const std::string& where) {
    if (failed_) return {};
    LayoutCall call(step, shape, tokens, where);
    Case which = subject_.case_at(shape.tokens, {name_of(step)});
    try {
      if (!subject_.info.does(which.stage) || is_excused(call.problem(which)->settings) ||
          !subject_.declines(call, which).empty()) {
        if (step != LayoutStep::combine) return {};
        which.tier = cpu_layout_name;
      }
      RunReply reply = subject_.run(call, which);
      Judgement judgement = call.judge(reply, plan_.strict);
      if (which.tier != subject_.result.name) {
        for (Judgement::Made& made : judgement.made) made.errors = {};
      }
      for (const std::string& overrun : reply.overruns)
        judgement.add_fault(checks::guards, -1, no_expert, [&] { return fmt::format("{} ({})", overrun, where); });
      count(judgement, [&] { return call.diagnose(reply, judgement); });
      return std::move(reply.outputs);
    } catch (const TierCrash& crash) {
      throw TierCrash(fmt::format("at M = {}, {}: {}", size_, where, crash.what()));
    }
  }

  bool is_excused(const Details& settings) const {
    const auto waives = [&](const char* probe) {
      return subject_.info.preconditions.contains(probe) || subject_.settings.waived_probes.contains(probe);
    };
    return (settings.number("has_unrouted") == 1 && waives("unrouted")) ||
           (settings.number("has_repeats") == 1 && waives("repeats"));
  }

  void count(const Judgement& judgement, const std::function<Diagnosis()>& diagnose) {
    failed_ = subject_.tally.add(judgement, size_);
    if (!failed_) return;
    const Diagnosis found = diagnose();
    subject_.add_fault(
        {.kind = found.kind,
         .found_by = judgement.failures.front().check,
         .diagnosis = found.sentence,
         .where = wrong_sizes_text({{size_, true}})},
        [&] { return trial_.sample(run_of(0, std::clamp<int64_t>(size_, 1, trial_.tokens())))->evidence(); },
        {{"batch-sizes", std::to_string(size_)}});
  }

  Subject& subject_;
  const LayoutTrial& trial_;
  const LayoutPlan& plan_;
  int64_t size_;
  RoutedTokens batch_;
  bool failed_ = false;
};

}  // namespace

void audit_round_trips(Subject& subject, const LayoutTrial& trial) {
  const VerifySettings& settings = subject.settings;
  std::vector<int64_t> sizes = settings.batch_sizes;
  std::erase_if(sizes, [&](int64_t size) { return !trial.plan().moves_rows(size); });
  const char* obstacle = !subject.result.faults.empty()  ? "the tier is wrong before the round trip"
                         : trial.plan().steps.size() < 3 ? "--stage leaves out the other steps"
                         : sizes.empty()                 ? "no rows were moved"
                                                         : nullptr;
  if (obstacle != nullptr) {
    for (const char* check : {checks::round_trip, checks::rank_invariance}) subject.tally.skip(check, obstacle);
    return;
  }
  if (!settings.wants(checks::round_trip) && !settings.wants(checks::rank_invariance)) return;

  ContentHash hash;
  for (const int64_t size : sizes) {
    if (!RoundTrips(subject, trial, size).check(hash)) return;
  }
  // The awkward ids need one size, with several tokens if there is such a one.
  for (const Ids kind : {Ids::some_unrouted, Ids::repeated}) {
    LayoutPlan awkward = trial.plan();
    awkward.ids = kind;
    if (!RoundTrips(subject, *trial.under(awkward), *std::lower_bound(sizes.begin(), sizes.end() - 1, 5)).check(hash))
      return;
  }
  subject.tally.skip(checks::rank_invariance, "it needs more than one rank");
  subject.result.details = subject.result.details.with({{"round_trip_hash", hash.hex()}});
}

}  // namespace routerlab
