#include "verify/engine/triage.h"

#include <algorithm>

#include "core/support/names.h"

namespace routerlab {
namespace {

// The checks that failed, of those that were asked for.
std::string failed_checks(const Subject& subject, const Judgement& judgement) {
  std::vector<std::string> names;
  for (const Check& check : subject.stage.value_checks) {
    if (judgement.faults.contains(check) && subject.settings.wants(check)) names.push_back(check);
  }
  return join(names, ",");
}

// For a stage that is per token.
class Experiments {
 public:
  Experiments(Subject& subject, Trial& trial, const Case& which, const Judgement& judgement)
      : subject_(subject),
        trial_(trial),
        which_(which),
        size_(which.batch_size),
        row_(judgement.faulty_rows.front()),
        token_(row_ % trial.tokens()),
        leans_(judgement.leans) {}

  // Faults that come and go, or that an earlier launch leaves behind.
  std::optional<Diagnosis> of_timing(const Judgement& first, int64_t rows, bool merely_coarse) {
    const int64_t launch = row_ / size_;
    const auto again = [&](Condition condition) {
      RunReply reply = subject_.run(
          trial_, which_,
          {.count = (rows + size_ - 1) / size_, .tokens = run_of(0, trial_.tokens()), .condition = condition});
      reply.outputs = reply.outputs.first(rows);
      return trial_.judge(reply);
    };
    // Coarse sums in a changing order also cross their tolerance now here and now there.
    const Judgement second = again(Condition::none);
    if (!merely_coarse && (second.faulty_rows != first.faulty_rows || second.faults != first.faults))
      return Diagnosis{FaultKind::races, "Other values were wrong, or none, when the same launches were repeated."};
    if (subject_.on_gpu() && !second.faults.empty() && again(Condition::idle).faults.empty()) {
      return Diagnosis{FaultKind::races,
                       "It is right when the whole GPU is idle before and after each call. Some of its work may be on "
                       "another stream than the one that it is given."};
    }
    if (launch > 0 && !fails(size_, run_of(launch * size_, size_, trial_.tokens()))) {
      return Diagnosis{FaultKind::graphs,
                       "That batch is right on fresh buffers, and wrong after an earlier launch: scratch is not reset, "
                       "or something is kept from the first call."};
    }
    return std::nullopt;
  }

  std::optional<Diagnosis> of_shape(std::span<const int64_t> token_numbers) {
    for (const int64_t other : subject_.sizes_near({1, 16, 256})) {
      if (fails(other, {token_}, 1)) continue;
      return Diagnosis{FaultKind::shapes,
                       fmt::format("Token {} is wrong in row {} at M = {}, and right in row 0 at M = {}.",
                                   token_numbers.empty() ? token_ : token_numbers[token_], row_ % size_, size_, other)};
    }
    return std::nullopt;
  }

  // A case that passed may only have lacked the tokens that fail, so each size is given those too.
  std::string of_sizes(const Judgement& judgement, FaultKind kind) {
    SizeOutcomes tried = subject_.case_outcomes(subject_.stage.value_checks);
    tried[size_] = true;
    if (kind == FaultKind::races || kind == FaultKind::graphs) return wrong_sizes_text(tried);
    std::vector<int64_t> tokens = judgement.telling_rows();
    for (int64_t& token : tokens) token %= trial_.tokens();
    const WrongAt wrong_at = subject_.trying(trial_, which_, [&](const Case& other) {
      const int64_t size = other.batch_size;
      return fails(size, tokens, INT64_MAX, (std::ssize(tokens) + size - 1) / size) ||
             (!tried.contains(size) && fails(size, run_of(0, std::min(size, trial_.tokens()))));
    });
    for (auto& [size, is_wrong] : tried) {
      is_wrong = is_wrong || wrong_at(size).value_or(false);
      if (!is_wrong) subject_.right_sizes.insert(size);
    }
    return wrong_sizes_text(tried, wrong_at);
  }

  // Launched from the first at the same batch size, these bring the fault back.
  std::vector<int64_t> fewest_tokens(FaultKind kind) {
    if (kind == FaultKind::races) return run_of(0, std::min(trial_.tokens(), ordinary_tokens));
    if (kind != FaultKind::graphs && fails(size_, {token_})) return {token_};
    const int64_t first = kind == FaultKind::graphs ? 0 : row_ / size_ * size_;
    constexpr int64_t fewest = 32;
    const std::vector<int64_t> ahead = run_of(first, std::max(row_ - first + 1, fewest), trial_.tokens());
    const bool needs_whole_batch = row_ - first < size_ && !fails(size_, ahead);
    return needs_whole_batch ? run_of(first, size_, trial_.tokens()) : ahead;
  }

 private:
  // Launches that are filled with these tokens over and over.
  bool fails(int64_t size, const std::vector<int64_t>& tokens, int64_t rows_judged = INT64_MAX, int64_t launches = 1) {
    RunReply reply = subject_.run(trial_, which_.at(size), {.count = launches, .tokens = tokens});
    reply.outputs = reply.outputs.first(rows_judged);
    const std::shared_ptr<Trial> sample = trial_.sample(tokens);
    return !(leans_ ? sample->judge_ordinary(reply) : sample->judge(reply)).faults.empty();
  }

  Subject& subject_;
  Trial& trial_;
  Case which_;
  int64_t size_, row_, token_;
  bool leans_;
};

struct Explanation {
  Diagnosis diagnosis;
  std::string where;
  std::vector<int64_t> tokens;  // that bring the fault back
};

Explanation explain_rows(Subject& subject, Trial& trial, const RunReply& reply, const Judgement& judgement,
                         std::span<const int64_t> token_numbers) {
  Experiments experiments(subject, trial, reply.which, judgement);
  Diagnosis diagnosis = trial.diagnose(reply, judgement);
  if (diagnosis.sentence.empty()) {
    std::optional<Diagnosis> better =
        experiments.of_timing(judgement, reply.outputs.rows, diagnosis.kind == FaultKind::precision);
    if (!better) better = experiments.of_shape(token_numbers);
    if (better) diagnosis = *better;
  }
  return {diagnosis,
          fmt::format("{}. {}", experiments.of_sizes(judgement, diagnosis.kind),
                      places_text(judgement, reply.outputs.rows, reply.which.batch_size)),
          judgement.leans ? judgement.faulty_rows : experiments.fewest_tokens(diagnosis.kind)};
}

// A batch wraps round the tokens that it has, so a few may do for a long one.
Explanation explain_batch(Subject& subject, Trial& trial, const RunReply& reply, const Judgement& judgement) {
  const int64_t used = std::clamp<int64_t>(reply.which.batch_size, 1, trial.tokens());
  const std::shared_ptr<Trial> few = trial.sample(run_of(0, std::min(used, ordinary_tokens)));
  const bool few_will_do = !few->judge(subject.run(*few, reply.which, {.count = reply.launches})).faults.empty();
  return {trial.diagnose(reply, judgement), subject.find_wrong_sizes(trial, reply),
          run_of(0, few_will_do ? few->tokens() : used)};
}

}  // namespace

void triage_case(Subject& subject, Trial& trial, const RunReply& reply, const Judgement& judgement,
                 std::span<const int64_t> token_numbers) {
  const std::string failed = failed_checks(subject, judgement);
  const Explanation found = subject.stage.per_token ? explain_rows(subject, trial, reply, judgement, token_numbers)
                                                    : explain_batch(subject, trial, reply, judgement);
  const FaultKind kind = found.diagnosis.kind;
  subject.add_fault({.kind = kind,
                     .found_by = split(failed, ',').front(),
                     .diagnosis = found.diagnosis.sentence,
                     .where = found.where},
                    [&] { return trial.sample(found.tokens)->evidence(); },
                    {{"batch-sizes", std::to_string(reply.which.batch_size)},
                     {"checks", kind == FaultKind::races ? failed + ",races" : failed}});
}

void triage_recording(Subject& subject, Trial& trial, const std::string& name, const RunReply& reply,
                      const Judgement& judgement) {
  const Diagnosis diagnosis = trial.diagnose(reply, judgement);
  subject.add_fault({.kind = diagnosis.kind,
                     .found_by = split(failed_checks(subject, judgement), ',').front(),
                     .diagnosis = diagnosis.sentence,
                     .where = places_text(judgement, reply.outputs.rows, 0)},
                    [&] {
                      const std::vector<int64_t> rows = judgement.telling_rows();
                      Fixture evidence = trial.sample(rows)->evidence();
                      evidence.recordings = {trial.as_recording(name, reply.outputs.gather(rows))};
                      return evidence;
                    });
}

}  // namespace routerlab
