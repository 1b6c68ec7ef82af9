#include "verify/engine/triage.h"

#include <algorithm>

#include "core/support/names.h"
#include "stages/route/judge/weight_bias.h"
#include "stages/route/probes/inputs.h"

namespace routerlab {
namespace {

// The checks that failed, of those that were asked for.
std::string failed_checks(const Subject& subject, const Judgement& judgement) {
  std::vector<std::string> names;
  for (const auto& [check, count] : judgement.faults) {
    if (subject.settings.wants(check)) names.push_back(name_of(check));
  }
  return join(names, ",");
}

// Errors no larger than bf16's rounding, against the size of the logits themselves.
bool logits_are_merely_coarse(const Truth& truth, const Judgement& judgement) {
  double squares = 0;
  int64_t count = 0;
  for (const double logit : truth.logits.values) {
    if (!std::isfinite(logit)) continue;
    squares += logit * logit;
    ++count;
  }
  return judgement.logits.max_absolute < 0x1p-5 * std::sqrt(squares / static_cast<double>(count));
}

class Experiments {
 public:
  Experiments(Subject& subject, References& references, int64_t batch_size, const Judgement& judgement)
      : subject_(subject),
        references_(references),
        size_(batch_size),
        row_(judgement.faulty_rows.front()),
        token_(row_ % references.tokens()),
        leans_(judgement.weight_bias) {}

  // Faults that come and go, or that an earlier launch leaves behind.
  std::optional<Diagnosis> of_timing(const Judgement& first, int64_t rows, bool merely_coarse) {
    const int64_t launch = row_ / size_;
    const auto again = [&](Condition condition) {
      const RunReply reply = subject_.run(
          size_,
          {.count = (rows + size_ - 1) / size_, .tokens = run_of(0, references_.tokens()), .condition = condition});
      return judge(subject_.truth(references_, reply), reply.outputs.first(rows));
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
    if (launch > 0 && !fails(size_, run_of(launch * size_, size_, references_.tokens()))) {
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
    SizeOutcomes tried = subject_.case_outcomes({Check::logits, Check::routing, Check::weights});
    tried[size_] = true;
    if (kind == FaultKind::races || kind == FaultKind::graphs) return wrong_sizes_text(tried);
    std::vector<int64_t> tokens = judgement.telling_rows();
    for (int64_t& token : tokens) token %= references_.tokens();
    const WrongAt wrong_at = subject_.trying([&](int64_t size) {
      return fails(size, tokens, INT64_MAX, (std::ssize(tokens) + size - 1) / size) ||
             (!tried.contains(size) && fails(size, run_of(0, std::min(size, references_.tokens()))));
    });
    for (auto& [size, is_wrong] : tried) {
      is_wrong = is_wrong || wrong_at(size).value_or(false);
      if (!is_wrong) subject_.right_sizes.insert(size);
    }
    return wrong_sizes_text(tried, wrong_at);
  }

  // Launched from the first at the same batch size, these bring the fault back.
  std::vector<int64_t> fewest_tokens(FaultKind kind) {
    if (kind == FaultKind::races) return run_of(0, std::min(references_.tokens(), probes::ordinary_tokens));
    if (kind != FaultKind::graphs && fails(size_, {token_})) return {token_};
    const int64_t first = kind == FaultKind::graphs ? 0 : row_ / size_ * size_;
    constexpr int64_t fewest = 32;
    const std::vector<int64_t> ahead = run_of(first, std::max(row_ - first + 1, fewest), references_.tokens());
    const bool needs_whole_batch = row_ - first < size_ && !fails(size_, ahead);
    return needs_whole_batch ? run_of(first, size_, references_.tokens()) : ahead;
  }

 private:
  // Launches that are filled with these tokens over and over.
  bool fails(int64_t size, const std::vector<int64_t>& tokens, int64_t rows_judged = INT64_MAX, int64_t launches = 1) {
    const RunReply reply = subject_.run(size, {.count = launches, .tokens = tokens});
    References sample = references_.sample(tokens);
    const Truth truth = subject_.truth(sample, reply);
    const Outputs outputs = reply.outputs.first(rows_judged);
    return !(leans_ ? judge_with_bias(truth, outputs) : judge(truth, outputs)).faults.empty();
  }

  Subject& subject_;
  References& references_;
  int64_t size_, row_, token_;
  bool leans_;  // the fault is a bias in the weights
};

FaultKind kind_by_symptom(const Truth& truth, const Judgement& judgement) {
  if (judgement.faults.contains(Check::logits)) {
    if (judgement.unwritten_logits > 0) return FaultKind::shapes;
    return logits_are_merely_coarse(truth, judgement) ? FaultKind::precision : FaultKind::unknown;
  }
  if (judgement.invalid_ids > 0) return FaultKind::invalid_ids;
  const bool weights_are_close = judgement.weights.max_relative < 0x1p-5 && judgement.non_finite_weights == 0;
  if (judgement.faults.contains(Check::routing)) {
    // Coarse logits that a tier does not return move nearly every weight a little, and few tokens far.
    const bool coarse = weights_are_close && judgement.faults.contains(Check::weights) &&
                        judgement.routing.faults * 4 < judgement.routing.tokens;
    return coarse ? FaultKind::precision : FaultKind::selection;
  }
  return weights_are_close ? FaultKind::precision : FaultKind::weights;
}

// What the outputs show by themselves, with no mistake to try.
std::optional<Diagnosis> plain_to_see(const Truth& truth, const Outputs& outputs, const Judgement& judgement) {
  if (judgement.weight_bias)
    return Diagnosis{FaultKind::weights,
                     fmt::format("Its weights are {} on average.", excess_text(*judgement.weight_bias))};
  if (judgement.faults.size() == 1 && judgement.faults.contains(Check::weights) && !judgement.slots.empty() &&
      *judgement.slots.begin() >= truth.router.rule.top_k) {
    return Diagnosis{FaultKind::weights,
                     "Only a shared slot's weight is wrong. If it is meant, declare it as shared_weight."};
  }
  if (!outputs.wide_ids) return std::nullopt;
  const int64_t first = outputs.wide_ids.row<int64_t>(0)[0];
  const std::span halves(outputs.wide_ids.view().row<int32_t>(0), outputs.ids.columns());
  const bool are_pairs = first > INT32_MAX && truth.logits.finite(0) &&
                         std::ranges::is_permutation(halves.first(truth.router.rule.top_k), truth.routing(0).ids);
  if (!are_pairs) return std::nullopt;
  return Diagnosis{FaultKind::invalid_ids,
                   "Its ids are right if they are read as int32: it wrote 32-bit ids to a 64-bit buffer."};
}

}  // namespace

Diagnosis diagnose(const Truth& truth, const Outputs& outputs, const Judgement& judgement, bool is_gate) {
  std::optional<Diagnosis> found = plain_to_see(truth, outputs, judgement);
  if (!found) found = find_mistake(truth, outputs, judgement, is_gate);
  if (!found) return {kind_by_symptom(truth, judgement)};
  if (found->kind == FaultKind::outputs && outputs.weights && judgement.faults.size() == 1)
    found->sentence += " Its ids and weights are right.";
  return *found;
}

void triage_case(Subject& subject, References& references, int64_t batch_size, const RunReply& reply,
                 const Judgement& judgement, std::span<const int64_t> token_numbers) {
  const std::string checks = failed_checks(subject, judgement);
  Experiments experiments(subject, references, batch_size, judgement);
  Diagnosis diagnosis = diagnose(subject.truth(references, reply), reply.outputs, judgement, subject.is_gate());
  if (diagnosis.sentence.empty()) {
    std::optional<Diagnosis> better =
        experiments.of_timing(judgement, reply.outputs.rows(), diagnosis.kind == FaultKind::precision);
    if (!better) better = experiments.of_shape(token_numbers);
    if (better) diagnosis = *better;
  }
  const std::string where = fmt::format("{}. {}", experiments.of_sizes(judgement, diagnosis.kind),
                                        places_text(judgement, reply.outputs, batch_size));
  const References evidence =
      references.sample(judgement.weight_bias ? judgement.faulty_rows : experiments.fewest_tokens(diagnosis.kind));
  subject.add_fault(
      {.kind = diagnosis.kind, .found_by = split(checks, ',').front(), .diagnosis = diagnosis.sentence, .where = where},
      &evidence.fixture(),
      {{"batch-sizes", std::to_string(batch_size)},
       {"checks", diagnosis.kind == FaultKind::races ? checks + ",races" : checks}});
}

void triage_recording(Subject& subject, const References& references, const Recording& recording,
                      const Judgement& judgement) {
  const std::string checks = failed_checks(subject, judgement);
  const Diagnosis diagnosis = diagnose(references.from_hidden_states(), recording.outputs, judgement, false);
  const std::vector<int64_t> rows = judgement.telling_rows();
  Fixture evidence = references.sample(rows).fixture();
  evidence.recordings = {{recording.name, gather_rows(recording.outputs, rows), {}, {}}};
  subject.add_fault({.kind = diagnosis.kind,
                     .found_by = split(checks, ',').front(),
                     .diagnosis = diagnosis.sentence,
                     .where = places_text(judgement, recording.outputs, 0)},
                    &evidence, {});
}

}  // namespace routerlab
