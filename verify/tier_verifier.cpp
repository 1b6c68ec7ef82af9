#include "verify/tier_verifier.h"

#include <algorithm>

#include "core/content_hash.h"
#include "core/names.h"
#include "core/progress.h"
#include "runtime/tier_name.h"
#include "verify/missing_declaration.h"
#include "verify/warm_up_audit.h"

namespace routerlab {
namespace {

constexpr int64_t few_launches = 32;

}  // namespace

void TierVerifier::verify_recording(const ListedTier& tier, const Recording& recording) {
  Outputs outputs = recording.outputs;
  const bool routes = outputs.ids || outputs.weights;
  static_cast<TierOutcome&>(result_) = {tier.name, routes ? Stage::route : Stage::logits, Device::recording,
                                        tier.named};
  if (settings_.stage == Stage::logits) outputs.ids = outputs.weights = {};
  off_stage_ = outputs.rows() == 0 || (settings_.stage == Stage::gate && !routes);
  if (off_stage_) {
    result_.verdict = Verdict::unsupported;
    result_.reason = "it holds nothing of that stage";
    return;
  }
  result_.cases_run = 1;
  check_values(references_.from_hidden_states(), outputs, 0, false);
  for (const Check check : {Check::guards, Check::determinism, Check::invariance, Check::warmup}) {
    tally_.skip(check, "a recording cannot be run");
  }
  outputs_ = {tier.name, std::move(outputs), {}, {}};
  finish();
}

void TierVerifier::verify_tier(const ListedTier& tier, WorkerClient& worker) {
  show_progress("loading " + tier.name);
  const std::optional<TierInfo> info = open_tier(worker, tier, settings_.stage, result_);
  off_stage_ = !info && result_.verdict == Verdict::unsupported;
  if (!info) return;
  outputs_.name = tier.name;
  result_.declares_invariant = info->batch_invariant;
  is_gate_ = info->stage == Stage::gate;
  slow_launches_ = settings_.quick || info->device == Device::cpu || parse_tier_name(tier.name).needs_python();
  try {
    sort_out_cases(worker);
    if (result_.cases_declined == std::ssize(result_.cases)) {
      result_.verdict = Verdict::unsupported;
      result_.reason = result_.cases.front().reason;
      return;
    }
    if (settings_.later_chunk)
      std::erase_if(result_.cases, [&](const CaseResult& one) { return one.batch_size != result_.main_batch_size; });
    for (const bool main : {true, false}) {
      for (CaseResult& which : result_.cases) {
        if (which.verdict == Verdict::skipped && (which.batch_size == result_.main_batch_size) == main)
          verify_case(worker, which);
      }
    }
    std::sort(outputs_.batch_sizes.begin(), outputs_.batch_sizes.end());
    conclude_invariance();
    current_batch_size_ = -1;
    if (settings_.wants(Check::warmup)) {
      std::vector<Case> cases;
      for (const int64_t size : outputs_.batch_sizes) cases.push_back(case_at(size));
      audit_warm_up(cases, worker, result_, tally_);
    }
  } catch (const TierCrash& crash) {
    result_.verdict = Verdict::crashed;
    result_.reason =
        current_batch_size_ < 0 ? crash.what() : fmt::format("at M = {}: {}", current_batch_size_, crash.what());
    for (CaseResult& which : result_.cases) {
      if (which.verdict != Verdict::skipped) continue;
      if (which.batch_size == current_batch_size_) which.verdict = Verdict::crashed;
      which.reason = "the tier crashed";
    }
  }
  finish();
}

Case TierVerifier::case_at(int64_t batch_size) const {
  return {result_.name, is_gate_ ? Stage::gate : settings_.stage.value_or(Stage::route), batch_size, settings_.launch};
}

// The main case covers every token. So do the others, where launches are cheap.
int64_t TierVerifier::launches_at(int64_t batch_size) const {
  if (batch_size == 0) return 1;
  const auto to_cover = [&](int64_t tokens) { return (tokens + batch_size - 1) / batch_size; };
  const int64_t all = to_cover(references_.tokens());
  if (batch_size == result_.main_batch_size) return all;
  if (result_.device == Device::cpu) return std::min({all, few_launches, to_cover(512)});
  return std::min(all, slow_launches_ ? few_launches : 8192);
}

// Cases that the tier takes stay skipped until they have run.
void TierVerifier::sort_out_cases(WorkerClient& worker) {
  for (const int64_t size : settings_.batch_sizes) {
    current_batch_size_ = size;
    const std::string declined = worker.declines(case_at(size));
    result_.cases.push_back({size, declined.empty() ? Verdict::skipped : Verdict::unsupported, declined});
    if (!declined.empty()) {
      ++result_.cases_declined;
    } else if (settings_.later_chunk || size <= references_.tokens() || result_.main_batch_size == 0) {
      result_.main_batch_size = size;
    }
  }
}

RunReply TierVerifier::run(WorkerClient& worker, int64_t batch_size, int64_t launches) const {
  RunReply reply = worker.run(case_at(batch_size), launches);
  // The last launch wraps round only to fill its batch.
  const int64_t wanted = std::max(settings_.later_chunk ? 0 : batch_size, references_.tokens());
  if (reply.outputs.rows() > wanted) reply.outputs = reply.outputs.first(wanted);
  if (settings_.stage == Stage::logits) reply.outputs.ids = reply.outputs.weights = {};
  return reply;
}

void TierVerifier::verify_case(WorkerClient& worker, CaseResult& which) {
  const int64_t size = current_batch_size_ = which.batch_size;
  const bool is_main = size == result_.main_batch_size;
  show_progress(fmt::format("verifying {} at M = {}", result_.name, size));
  RunReply reply = run(worker, size, launches_at(size));
  Outputs& outputs = reply.outputs;
  if (is_gate_ && reply.logits_dtype != DType::fp32) {
    // Saved outputs are judged against the hidden states, and must own to the rounding of the gate's input.
    std::optional<DType>& precision = outputs.declaration.logits_precision;
    precision = coarser(reply.logits_dtype, precision.value_or(DType::fp32));
  }
  which.rows = outputs.rows();
  which.outputs_hash = ContentHash().add(outputs.logits).add(outputs.ids).add(outputs.weights).hex();
  if (is_main) result_.stage = reply.stage;

  const Outputs& main = is_main ? outputs : outputs_.outputs;
  const RowComparison comparison = references_.compare(outputs, main);
  which.from_main_case = comparison.difference;
  const bool same_as_main = !is_main && outputs.rows() > 0 && outputs == main.first(outputs.rows());

  const Truth truth = is_gate_ ? references_.from_gate_logits(reply.logits_dtype) : references_.from_hidden_states();
  bool failed = check_values(truth, outputs, size, same_as_main);
  failed |= check_guards(reply, size);
  failed |= check_determinism(worker, outputs, size);
  failed |= check_invariance(comparison, size);
  if (result_.device == Device::gpu && !settings_.later_chunk) {
    try {
      which.kernels = worker.kernels(case_at(size));
    } catch (const NotMeasurable& cause) {
      add_once(result_.notes, fmt::format("Its kernels were not listed: {}.", cause.what()));
    }
  }
  which.verdict = failed ? Verdict::fail : Verdict::pass;
  ++result_.cases_run;

  outputs_.batch_sizes.push_back(size);
  if (is_main) {
    outputs_.outputs = std::move(outputs);
  } else if (settings_.keep_outputs && !same_as_main && size > 0) {
    outputs_.differing[size] = std::move(outputs);
  }
}

bool TierVerifier::check_values(const Truth& truth, const Outputs& outputs, int64_t batch_size, bool same_as_main) {
  if (outputs.rows() == 0 || (same_as_main && !main_case_failed_)) return false;
  const Findings findings = judge(truth, outputs);
  const bool failed = tally_.add(findings, outputs, batch_size);
  if (batch_size == result_.main_batch_size) {
    main_case_failed_ = failed;
    result_.declaration = outputs.declaration;
    result_.precision = Precision::of(outputs, outputs.declaration);
  }
  if (failed && !hinted_) {
    hinted_ = true;
    const std::string hint = missing_declaration(truth, outputs, result_.device == Device::recording);
    if (!hint.empty()) result_.notes.push_back(hint);
  }
  if (outputs.declaration.tanh_sigmoid && findings.weights.max_relative > 1e-4 && !outputs.logits) {
    add_once(result_.notes, "It builds sigmoid from tanh, so its small scores have lost their relative precision.");
  }
  return failed;
}

bool TierVerifier::check_guards(const RunReply& reply, int64_t batch_size) {
  if (reply.used_own_memory) {
    tally_.skip(Check::guards, "it returns memory of its own; take out= to have it guarded");
  } else {
    tally_.ran(Check::guards);
  }
  for (const std::string& overrun : reply.overruns) tally_.fail({Check::guards, batch_size, -1, no_expert, overrun});
  return !reply.overruns.empty() && settings_.wants(Check::guards);
}

bool TierVerifier::check_determinism(WorkerClient& worker, const Outputs& outputs, int64_t batch_size) {
  if (!settings_.wants(Check::determinism) || batch_size == 0) return false;
  const int64_t launches =
      std::min(launches_at(batch_size), batch_size == result_.main_batch_size ? 1024 : few_launches);
  const Outputs again = run(worker, batch_size, launches).outputs;
  // Row for row, since a batch larger than the fixture holds a token twice.
  const RowComparison comparison =
      compare_rows(again, outputs, again.rows(), [&](int64_t row) { return references_.has_answer(row); });
  tally_.ran(Check::determinism);
  if (!comparison.first) return false;
  const Difference& found = comparison.difference;
  tally_.fail({Check::determinism, batch_size, comparison.first->token, comparison.first->expert,
               comparison.first->message + " in an earlier run with the same inputs"},
              found.logits_differing + found.rerouted + found.reordered + found.reweighted);
  return true;
}

bool TierVerifier::check_invariance(const RowComparison& comparison, int64_t batch_size) {
  const bool required = result_.declares_invariant || settings_.require_invariant;
  if (!comparison.first || !required || !settings_.wants(Check::invariance)) return false;
  const Difference& found = comparison.difference;
  tally_.fail({Check::invariance, batch_size, comparison.first->token, comparison.first->expert,
               fmt::format("{} at M = {}", comparison.first->message, result_.main_batch_size)},
              found.logits_differing + found.rerouted + found.reordered + found.reweighted);
  return true;
}

void TierVerifier::conclude_invariance() {
  if (!settings_.wants(Check::invariance)) return;
  std::vector<int64_t> differing;
  int compared = 0;
  for (const CaseResult& which : result_.cases) {
    compared += which.from_main_case.tokens > 0 ? 1 : 0;
    if (!which.from_main_case.identical()) differing.push_back(which.batch_size);
  }
  if (compared < 2 && differing.empty()) return tally_.skip(Check::invariance, "it needs two batch sizes");
  result_.batch_invariant = differing.empty();
  tally_.ran(Check::invariance, differing.empty()
                                    ? ""
                                    : fmt::format("M = {} gave other bits than M = {}", format_number_list(differing),
                                                  result_.main_batch_size));
}

void TierVerifier::finish() {
  if (result_.verdict != Verdict::crashed) audit_dispatch(result_, settings_.expected_kernels);
  tally_.finish();
}

}  // namespace routerlab
