#include "stages/align/probes.h"

#include <numeric>

#include "stages/align/info.h"
#include "stages/align/trial.h"
#include "stages/route/probes/inputs.h"
#include "stages/route/trial.h"
#include "verify/engine/subject.h"

namespace routerlab::align {
namespace {

using probes::Attempts;
using probes::Probe;

// The largest first, since a small table can fit several mistakes by chance. Without a step, any.
Attempts attempts_at(const Subject& subject, const Trial& trial, const std::vector<int64_t>& sizes,
                     const std::string& step = {}) {
  Attempts attempts;
  for (auto size = sizes.rbegin(); size != sizes.rend(); ++size) {
    for (const Case& which : subject.cases_at(trial, *size)) {
      if (step.empty() || which.stage == step) attempts.push_back({which});
    }
  }
  return attempts;
}

Attempts given_ids(const Subject& subject, Trial& trial) {
  return attempts_at(subject, trial, subject.sizes_run(), align_step);
}
Attempts any_tier(const Subject& subject, Trial& trial) { return attempts_at(subject, trial, subject.sizes_run()); }
Attempts all_ids_once(const Subject& subject, Trial& trial) {
  return attempts_at(subject, trial, {trial.tokens()}, align_step);
}
Attempts all_logits_once(const Subject& subject, Trial& trial) {
  return attempts_at(subject, trial, {trial.tokens()}, gate_align_step);
}

Probe of_ids(const char* name, Ids kind) {
  const auto trials = [kind](const Trial& ordinary) {
    const AlignTrial& trial = AlignTrial::of(ordinary);
    Plan plan = trial.plan();
    plan.ids = kind;
    return Trials{trial.with(trial.ids(), plan)};
  };
  return {.name = name, .kind = FaultKind::unknown, .trials = trials, .attempts = given_ids, .keeps_checks = true};
}

// The experts take their numbers of pairs from each pattern in turn.
using Patterns = std::vector<std::vector<int64_t>>;
Probe of_counts(const char* name, Patterns (*patterns)(int64_t block_size)) {
  const auto trials = [patterns](const Trial& ordinary) {
    const AlignTrial& trial = AlignTrial::of(ordinary);
    Trials all;
    for (const int64_t block_size : trial.plan().block_sizes) {
      Plan plan = trial.plan();
      plan.block_sizes = {block_size};
      for (const std::vector<int64_t>& pattern : patterns(block_size)) {
        std::vector<int64_t> counts(plan.experts);
        for (size_t expert = 0; expert < counts.size(); ++expert) counts[expert] = pattern[expert % pattern.size()];
        Matrix ids = ids_with_counts(std::move(counts), trial.ids().columns());
        if (ids.rows() <= max_batch_size) all.push_back(trial.with(std::move(ids), plan));
      }
    }
    return all;
  };
  return {.name = name, .kind = FaultKind::unknown, .trials = trials, .attempts = all_ids_once, .keeps_checks = true};
}

Patterns around_block_edges(int64_t size) { return {{size, 0, size + 1, size - 1, 2 * size, 1, 2 * size + 1}}; }
Patterns most_padding(int64_t size) { return {{1}, {size + 1}}; }

Trials one_token_repeated(const Trial& ordinary) { return {ordinary.sample(run_of(0, 1))}; }

Probe of_logits(const char* name, FaultKind kind, probes::Inputs (*inputs)(const References&)) {
  const auto trials = [inputs](const Trial& ordinary) {
    const AlignTrial& trial = AlignTrial::of(ordinary);
    Trials all;
    for (References& one : inputs(RouteTrial::references_of(*trial.router()))) {
      Matrix unused_ids(DType::int32, one.tokens(), trial.ids().columns());
      all.push_back(trial.with(std::move(unused_ids), trial.plan(), std::make_shared<RouteTrial>(std::move(one))));
    }
    return all;
  };
  return {.name = name, .kind = kind, .trials = trials, .attempts = all_logits_once};
}

// Behind the late producer, a Python tier's new tensors are not poisoned, so unused blocks hold whatever was there.
class UnpoisonedExaminer : public probes::Examiner {
 public:
  bool excuses(Trial& trial, const RunReply& reply) override {
    const Judgement judgement = trial.judge(reply);
    return judgement.faults.size() == 1 && judgement.faults.contains(checks::unused);
  }
};

}  // namespace

Matrix ids_with_counts(std::vector<int64_t> counts, int64_t top_k) {
  const int64_t pairs = std::reduce(counts.begin(), counts.end());
  const int64_t tokens = std::max(std::ranges::max(counts), (pairs + top_k - 1) / top_k);
  int64_t lacking = tokens * top_k - pairs;
  for (auto count = counts.rbegin(); count != counts.rend(); ++count) {
    const int64_t more = std::min(lacking, tokens - *count);
    *count += more;
    lacking -= more;
  }
  // A run of at most M goes down one column after the other, and so meets no token twice.
  Matrix ids(DType::int32, tokens, top_k);
  std::ranges::fill(elements<int32_t>(ids), no_expert);
  int64_t next = 0;
  for (int32_t expert = 0; expert < std::ssize(counts); ++expert) {
    for (const int64_t end = next + counts[expert]; next < end; ++next)
      ids.row<int32_t>(next % tokens)[next / tokens] = expert;
  }
  return ids;
}

std::vector<Probe> own_probes() {
  using enum FaultKind;
  return {
      of_counts("block-edges", around_block_edges),
      of_counts("most-padding", most_padding),
      {.name = "same-token", .kind = unknown, .trials = one_token_repeated, .attempts = any_tier, .keeps_checks = true},
      of_ids("skew", Ids::skewed),
      of_ids("unrouted", Ids::some_unrouted),
      of_ids("all-unrouted", Ids::all_unrouted),
      of_ids("repeats", Ids::repeated),
      of_logits("negative", selection, probes::negative_values),
      of_logits("groups", selection, probes::group_edges),
      of_logits("ties", unknown, probes::ties),
      of_logits("extremes", extremes, probes::extreme_logits),
      of_logits("non-finite", invalid_ids, probes::non_finite_rows)};
}

std::unique_ptr<probes::Examiner> examiner_for(const Probe& probe) {
  if (probe.name == std::string_view("late-producer")) return std::make_unique<UnpoisonedExaminer>();
  return std::make_unique<probes::Examiner>();
}

}  // namespace routerlab::align
