#include "verify/engine/tier_verifier.h"

#include <algorithm>

#include "core/support/content_hash.h"
#include "core/support/names.h"
#include "core/support/progress.h"
#include "runtime/protocol/tier_name.h"
#include "stages/route/diagnosis/declaration_cost.h"
#include "stages/route/diagnosis/missing_declaration.h"
#include "stages/route/judge/weight_bias.h"
#include "verify/audits/warm_up_audit.h"
#include "verify/engine/triage.h"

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
  subject_.off_stage = outputs.rows() == 0 || (settings_.stage == Stage::gate && !routes);
  if (subject_.off_stage) {
    result_.verdict = Verdict::unsupported;
    result_.reason = "it holds nothing of that stage";
    return;
  }
  result_.cases_run = 1;
  result_.unread = recording.unread;
  const Judgement judgement = check_values(references_.from_hidden_states(), outputs, 0, false);
  for (const Check check :
       {Check::guards, Check::determinism, Check::invariance, Check::probes, Check::races, Check::warmup}) {
    tally_.skip(check, "a recording cannot be run");
  }
  if (main_case_failed_) triage_recording(subject_, references_, {recording.name, outputs, {}, {}}, judgement);
  outputs_ = {tier.name, std::move(outputs), {}, {}};
}

void TierVerifier::verify_tier() {
  if (subject_.lost) return;
  outputs_.name = result_.name;
  slow_launches_ = settings_.quick || !subject_.on_gpu() || parse_tier_name(result_.name).needs_python();
  try {
    sort_out_cases();
    if (result_.cases_declined == std::ssize(result_.cases)) {
      result_.verdict = Verdict::unsupported;
      result_.reason = result_.cases.front().reason;
      return;
    }
    verify_cases();
    current_batch_size_ = -1;
    if (subject_.on_gpu() && !settings_.later_chunk) list_kernels();
    conclude_invariance();
    if (triage_) triage_();
    for (const auto& add : lesser_faults_) add();
    if (settings_.wants(Check::warmup)) {
      std::vector<Case> cases;
      for (const int64_t size : outputs_.batch_sizes) cases.push_back(subject_.case_at(size));
      audit_warm_up(cases, subject_.worker, result_, tally_);
    }
  } catch (const TierCrash& crash) {
    note_crash(crash);
  }
}

void TierVerifier::verify_cases() {
  if (settings_.later_chunk)
    std::erase_if(result_.cases, [&](const CaseResult& one) { return one.batch_size != result_.main_batch_size; });
  for (const bool main : {true, false}) {
    for (CaseResult& which : result_.cases) {
      if (which.verdict == Verdict::skipped && (which.batch_size == result_.main_batch_size) == main)
        verify_case(which);
    }
  }
  std::sort(outputs_.batch_sizes.begin(), outputs_.batch_sizes.end());
}

void TierVerifier::note_crash(const TierCrash& crash) {
  const int64_t size = current_batch_size_;
  subject_.lost = true;
  subject_.mark_crashed(size < 0 ? crash.what() : fmt::format("at M = {}: {}", size, crash.what()));
  for (CaseResult& which : result_.cases) {
    if (which.verdict != Verdict::skipped) continue;
    if (which.batch_size == size) which.verdict = Verdict::crashed;
    which.reason = "the tier crashed";
  }
  if (size < 0) return;
  SizeOutcomes tried = subject_.case_outcomes({});
  tried[size] = true;
  const bool can_go_on = subject_.can_go_on_after(crash);
  WrongAt crashes_at;
  if (can_go_on)
    crashes_at = subject_.trying([&](int64_t other) { return subject_.run(other, {}).outputs.rows() != other; });
  // The main case runs first, so nothing may be known of the smaller ones.
  const auto smallest = std::ranges::find(result_.cases, Verdict::skipped, &CaseResult::verdict);
  if (can_go_on && smallest != result_.cases.end() && smallest->batch_size < size)
    tried[smallest->batch_size] = crashes_at(smallest->batch_size).value_or(true);
  // One that crashes at every size needs no help to do so again.
  if (std::ranges::all_of(tried, [](const auto& one) { return one.second; })) return;
  add_fault(FaultKind::shapes, Check::guards, 0, {size}, wrong_sizes_text(tried, crashes_at));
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
void TierVerifier::sort_out_cases() {
  for (const int64_t size : settings_.batch_sizes) {
    current_batch_size_ = size;
    const std::string declined = subject_.worker.declines(subject_.case_at(size));
    result_.cases.push_back({size, declined.empty() ? Verdict::skipped : Verdict::unsupported, declined});
    if (!declined.empty()) {
      ++result_.cases_declined;
    } else if (settings_.later_chunk || size <= references_.tokens() || result_.main_batch_size == 0) {
      result_.main_batch_size = size;
    }
  }
}

RunReply TierVerifier::run(int64_t batch_size, int64_t launches) const {
  RunReply reply = subject_.run(batch_size, {.count = launches});
  // The last launch wraps round only to fill its batch.
  const int64_t wanted = std::max(settings_.later_chunk ? 0 : batch_size, references_.tokens());
  if (reply.outputs.rows() > wanted) reply.outputs = reply.outputs.first(wanted);
  return reply;
}

void TierVerifier::verify_case(CaseResult& which) {
  const int64_t size = current_batch_size_ = which.batch_size;
  const bool is_main = size == result_.main_batch_size;
  show_progress(fmt::format("verifying {} at M = {}", result_.name, size));
  RunReply reply = run(size, launches_at(size));
  Outputs& outputs = reply.outputs;
  which.rows = outputs.rows();
  which.outputs_hash = ContentHash().add(outputs.logits).add(outputs.ids).add(outputs.weights).hex();
  if (is_main) result_.stage = reply.stage;

  const Outputs& main = is_main ? outputs : outputs_.outputs;
  const RowComparison comparison = references_.compare(outputs, main);
  which.from_main_case = comparison.difference;
  const bool same_as_main =
      !is_main && outputs.rows() > 0 && outputs == gather_rows(main, run_of(0, outputs.rows(), references_.tokens()));

  bool failed = check_case_values(reply, which, same_as_main);
  failed |= check_guards(reply, size);
  failed |= check_determinism(outputs, size);
  failed |= check_invariance(comparison, size);
  which.verdict = failed ? Verdict::fail : Verdict::pass;
  ++result_.cases_run;

  outputs_.batch_sizes.push_back(size);
  if (is_main) {
    outputs_.outputs = std::move(outputs);
  } else if (settings_.keep_outputs && !same_as_main && size > 0) {
    outputs_.differing[size] = std::move(outputs);
  }
}

bool TierVerifier::check_case_values(const RunReply& reply, CaseResult& which, bool same_as_main) {
  const Outputs& outputs = reply.outputs;
  const CaseResult& main = *std::ranges::find(result_.cases, result_.main_batch_size, &CaseResult::batch_size);
  if (outputs.rows() == 0) return false;
  if (same_as_main && !main_case_failed_ && outputs.rows() >= references_.tokens()) {
    which.max_logit_error = main.max_logit_error;
    which.max_weight_error = main.max_weight_error;
    return false;
  }
  Judgement judgement = check_values(subject_.truth(references_, reply), outputs, which.batch_size, same_as_main);
  if (judgement.logits.count > 0) which.max_logit_error = judgement.logits.max_absolute;
  if (judgement.weights.count > 0) which.max_weight_error = judgement.weights.max_absolute;
  const bool failed =
      std::ranges::any_of(judgement.faults, [&](const auto& one) { return settings_.wants(one.first); });
  if (failed && !triage_) {
    triage_ = [this, reply, judgement = std::move(judgement), size = which.batch_size] {
      current_batch_size_ = size;
      triage_case(subject_, references_, size, reply, judgement);
      current_batch_size_ = -1;
    };
  }
  return failed;
}

Judgement TierVerifier::check_values(const Truth& truth, const Outputs& outputs, int64_t batch_size,
                                     bool same_as_main) {
  Judgement judgement = judge_with_bias(truth, outputs);
  for (const auto& [check, count] : judgement.faults) {
    if (settings_.wants(check)) subject_.wrong_on_fixture.insert(check);
  }
  const bool failed = tally_.add(judgement, outputs, batch_size);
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
  // Another size may reach a kernel that needs other declarations, but most give the main case's bits.
  if (judgement.faults.empty() && !same_as_main) {
    for (const std::string& name : needed_declarations(truth, outputs)) add_once(result_.relies_on, name);
  }
  return judgement;
}

bool TierVerifier::check_guards(const RunReply& reply, int64_t batch_size) {
  if (reply.used_own_memory) {
    tally_.skip(Check::guards, "it returns memory of its own; take out= to have it guarded");
  } else {
    tally_.ran(Check::guards);
  }
  for (const std::string& overrun : reply.overruns) tally_.fail({Check::guards, batch_size, -1, no_expert, overrun});
  if (reply.overruns.empty() || !settings_.wants(Check::guards)) return false;
  lesser_faults_.emplace_back([=, this] {
    if (subject_.has_fault(FaultKind::layout)) return;
    const WrongAt overruns_at = subject_.trying([&](int64_t size) { return !subject_.run(size, {}).overruns.empty(); });
    add_fault(FaultKind::layout, Check::guards, 0, {batch_size},
              wrong_sizes_text(subject_.case_outcomes({Check::guards}), overruns_at));
  });
  return true;
}

bool TierVerifier::check_determinism(const Outputs& outputs, int64_t batch_size) {
  if (!settings_.wants(Check::determinism) || batch_size == 0) return false;
  const int64_t others = subject_.on_gpu() ? few_launches : std::clamp<int64_t>(64 / batch_size, 1, few_launches);
  const int64_t launches = std::min(launches_at(batch_size), batch_size == result_.main_batch_size ? 1024 : others);
  const Outputs again = run(batch_size, launches).outputs;
  // Row for row, since a batch larger than the fixture holds a token twice.
  const RowComparison comparison =
      compare_rows(again, outputs, again.rows(), [&](int64_t row) { return references_.has_answer(row); });
  tally_.ran(Check::determinism);
  if (!comparison.first) return false;
  tally_.fail({Check::determinism, batch_size, comparison.first->token, comparison.first->expert,
               comparison.first->message + " in an earlier run with the same inputs"},
              comparison.difference.changes());
  lesser_faults_.emplace_back([=, this, token = comparison.first->token] {
    if (!triage_)
      add_fault(FaultKind::variance, Check::determinism, token, {batch_size},
                wrong_sizes_text(subject_.case_outcomes({Check::determinism})));
  });
  return true;
}

bool TierVerifier::check_invariance(const RowComparison& comparison, int64_t batch_size) {
  if (!comparison.first || !subject_.must_be_invariant() || !settings_.wants(Check::invariance)) return false;
  tally_.fail({Check::invariance, batch_size, comparison.first->token, comparison.first->expert,
               fmt::format("{} at M = {}", comparison.first->message, result_.main_batch_size)},
              comparison.difference.changes());
  lesser_faults_.emplace_back([=, this, token = comparison.first->token] {
    if (!triage_)
      add_fault(FaultKind::variance, Check::invariance, token, {batch_size, result_.main_batch_size},
                wrong_sizes_text(subject_.case_outcomes({Check::invariance})));
  });
  return true;
}

void TierVerifier::add_fault(FaultKind kind, Check check, int64_t last_token, const std::set<int64_t>& batch_sizes,
                             const std::string& where) {
  if (subject_.has_fault(kind)) return;
  const int64_t tokens = std::min(std::max<int64_t>(last_token + 1, 32), references_.tokens());
  const References evidence = references_.sample(run_of(0, tokens));
  subject_.add_fault({.kind = kind, .found_by = subject_.lost ? "crash" : name_of(check), .where = where},
                     &evidence.fixture(), {{"batch-sizes", size_list(batch_sizes)}, {"checks", name_of(check)}});
}

void TierVerifier::list_kernels() {
  try {
    const auto launched = subject_.worker.kernels(subject_.case_at(result_.main_batch_size), outputs_.batch_sizes);
    for (size_t i = 0; i < launched.size(); ++i)
      std::ranges::find(result_.cases, outputs_.batch_sizes[i], &CaseResult::batch_size)->kernels = launched[i];
  } catch (const NotMeasurable& cause) {
    add_once(result_.notes, fmt::format("Its kernels were not listed: {}.", cause.what()));
  }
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

}  // namespace routerlab
