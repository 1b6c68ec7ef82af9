#include "verify/triage.h"

#include <algorithm>

#include "core/names.h"
#include "verify/probes/inputs.h"

namespace routerlab {
namespace {

// The checks that failed, of those that were asked for.
std::string failed_checks(const Subject& subject, const Findings& findings) {
  std::vector<std::string> names;
  for (const auto& [check, count] : findings.faults) {
    if (subject.settings.wants(check)) names.push_back(name_of(check));
  }
  return join(names, ",");
}

// Errors no larger than bf16's rounding, against the size of the logits themselves.
bool logits_are_merely_coarse(const Truth& truth, const Findings& findings) {
  double squares = 0;
  int64_t count = 0;
  for (const double logit : truth.logits.values) {
    if (!std::isfinite(logit)) continue;
    squares += logit * logit;
    ++count;
  }
  return findings.logits.max_absolute < 0x1p-5 * std::sqrt(squares / static_cast<double>(count));
}

class Experiments {
 public:
  Experiments(Subject& subject, References& references, int64_t batch_size, int64_t row)
      : subject_(subject), references_(references), size_(batch_size), row_(row), token_(row % references.tokens()) {}

  // Faults that come and go, or that an earlier launch leaves behind.
  std::optional<Diagnosis> of_timing(const Findings& first, int64_t rows, bool merely_coarse) {
    const int64_t launch = row_ / size_;
    const auto again = [&](Condition condition) {
      const RunReply reply = subject_.run(
          size_,
          {.count = (rows + size_ - 1) / size_, .tokens = run_of(0, references_.tokens()), .condition = condition});
      return judge(subject_.truth(references_, reply), reply.outputs.first(rows));
    };
    // Coarse sums in a changing order also cross their tolerance now here and now there.
    const Findings second = again(Condition::none);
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
  // One launch, filled with these tokens over and over.
  bool fails(int64_t size, const std::vector<int64_t>& tokens, int64_t rows_judged = INT64_MAX) {
    const RunReply reply = subject_.run(size, {.tokens = tokens});
    References sample = references_.sample(tokens);
    return !judge(subject_.truth(sample, reply), reply.outputs.first(rows_judged)).faults.empty();
  }

  Subject& subject_;
  References& references_;
  int64_t size_, row_, token_;
};

FaultKind kind_by_symptom(const Truth& truth, const Findings& findings) {
  if (findings.faults.contains(Check::logits)) {
    if (findings.unwritten_logits > 0) return FaultKind::shapes;
    return logits_are_merely_coarse(truth, findings) ? FaultKind::precision : FaultKind::unknown;
  }
  if (findings.invalid_ids > 0) return FaultKind::invalid_ids;
  const bool weights_are_close = findings.weights.max_relative < 0x1p-5 && findings.non_finite_weights == 0;
  if (findings.faults.contains(Check::routing)) {
    // Coarse logits that a tier does not return move nearly every weight a little, and few tokens far.
    const bool coarse = weights_are_close && findings.faults.contains(Check::weights) &&
                        findings.routing.faults * 4 < findings.routing.tokens;
    return coarse ? FaultKind::precision : FaultKind::selection;
  }
  return weights_are_close ? FaultKind::precision : FaultKind::weights;
}

}  // namespace

Diagnosis diagnose(const Truth& truth, const Outputs& outputs, const Findings& findings, bool is_gate) {
  return find_mistake(truth, outputs, findings, is_gate).value_or(Diagnosis{kind_by_symptom(truth, findings)});
}

void triage_case(Subject& subject, References& references, int64_t batch_size, const RunReply& reply,
                 const Findings& findings, std::span<const int64_t> token_numbers) {
  const std::string checks = failed_checks(subject, findings);
  Experiments experiments(subject, references, batch_size, findings.faulty_rows.front());
  Diagnosis diagnosis = diagnose(subject.truth(references, reply), reply.outputs, findings, subject.is_gate());
  if (diagnosis.sentence.empty()) {
    std::optional<Diagnosis> better =
        experiments.of_timing(findings, reply.outputs.rows(), diagnosis.kind == FaultKind::precision);
    if (!better) better = experiments.of_shape(token_numbers);
    if (better) diagnosis = *better;
  }
  const References evidence = references.sample(experiments.fewest_tokens(diagnosis.kind));
  subject.add_fault({diagnosis.kind, split(checks, ',').front(), diagnosis.sentence}, &evidence.fixture(),
                    {{"batch-sizes", std::to_string(batch_size)},
                     {"checks", diagnosis.kind == FaultKind::races ? checks + ",races" : checks}});
}

void triage_recording(Subject& subject, const References& references, const Recording& recording,
                      const Findings& findings) {
  const std::string checks = failed_checks(subject, findings);
  const Diagnosis diagnosis = diagnose(references.from_hidden_states(), recording.outputs, findings, false);
  Fixture evidence = references.sample(findings.faulty_rows).fixture();
  evidence.recordings = {{recording.name, gather_rows(recording.outputs, findings.faulty_rows), {}, {}}};
  subject.add_fault({diagnosis.kind, split(checks, ',').front(), diagnosis.sentence}, &evidence, {});
}

}  // namespace routerlab
