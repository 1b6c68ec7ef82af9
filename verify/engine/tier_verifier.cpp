#include "verify/engine/tier_verifier.h"

#include <algorithm>

#include "core/support/content_hash.h"
#include "core/support/names.h"
#include "core/support/progress.h"
#include "runtime/protocol/tier_name.h"
#include "verify/audits/warm_up_audit.h"
#include "verify/engine/triage.h"

namespace routerlab {
namespace {

constexpr int64_t few_launches = 32;

void note_missing_declaration(Subject& subject, Trial& trial, const RunReply& reply) {
  const std::string hint = trial.missing_declaration(reply, subject.result.device == Device::recording);
  if (!hint.empty()) subject.result.notes.push_back(hint);
}

void note_needed_declarations(Subject& subject, Trial& trial, const RunReply& reply) {
  for (const std::string& name : trial.needed_declarations(reply)) add_once(subject.result.relies_on, name);
}

class TierVerifier {
 public:
  TierVerifier(Subject& subject, Trial& trial) : subject_(subject), trial_(trial) {}

  TierOutputs verify() && {
    try {
      sort_out_cases();
      if (taken_.empty()) {
        result_.verdict = Verdict::unsupported;
        result_.reason = result_.cases.front().reason;
        return {};
      }
      verify_cases();
      if (subject_.on_gpu() && !settings_.later_chunk) list_kernels();
      conclude_invariance();
      explain_failures();
      if (settings_.wants(checks::warmup)) audit_warm_up(subject_, trial_, cases_run());
    } catch (const TierCrash& crash) {
      note_crash(crash);
    }
    return std::move(outputs_);
  }

 private:
  // A failure of guards, determinism or invariance.
  struct Lapse {
    Check check;
    Case which;
    int64_t token = 0;
  };

  // Cases that the tier takes stay skipped until they have run.
  void sort_out_cases() {
    for (const int64_t size : settings_.batch_sizes) {
      std::string declined;
      for (const Case& which : subject_.cases_at(trial_, size)) {
        in_hand_ = which;
        const std::string reason = subject_.declines(trial_, which);
        if (reason.empty()) taken_[size].push_back(which);
        if (declined.empty()) declined = reason;
      }
      if (!taken_.contains(size) || !declined.empty()) ++result_.cases_declined;
      if (!taken_.contains(size)) {
        result_.cases.push_back(
            {size, Verdict::unsupported, declined.empty() ? "that step does not run at this size" : declined});
        continue;
      }
      result_.cases.push_back({size, Verdict::skipped});
      if (!declined.empty()) add_once(result_.notes, fmt::format("It declined some cases: {}.", declined));
      if (settings_.later_chunk || size <= trial_.tokens() || result_.main_batch_size == 0)
        result_.main_batch_size = size;
    }
  }

  void verify_cases() {
    if (settings_.later_chunk)
      std::erase_if(result_.cases, [&](const CaseResult& one) { return one.batch_size != result_.main_batch_size; });
    for (const bool main : {true, false}) {
      for (CaseResult& one : result_.cases) {
        if (one.verdict != Verdict::skipped || (one.batch_size == result_.main_batch_size) != main) continue;
        show_progress(fmt::format("verifying {} at M = {}", result_.name, one.batch_size));
        bool failed = false;
        for (const Case& which : taken_.at(one.batch_size)) failed |= verify_case(which, one);
        one.verdict = failed ? Verdict::fail : Verdict::pass;
        ++result_.cases_run;
        outputs_.batch_sizes.push_back(one.batch_size);
      }
    }
    std::ranges::sort(outputs_.batch_sizes);
    in_hand_.reset();
  }

  // The first variant of each size.
  std::vector<Case> cases_run() const {
    std::vector<Case> cases;
    for (const int64_t size : outputs_.batch_sizes) cases.push_back(taken_.at(size).front());
    return cases;
  }

  // The main case covers every token. So do the others, where launches are cheap.
  int64_t launches_at(int64_t batch_size) const {
    if (batch_size == 0) return 1;
    if (!per_token_) return 2;  // the second finds what the first left behind
    const auto to_cover = [&](int64_t tokens) { return (tokens + batch_size - 1) / batch_size; };
    const int64_t all = to_cover(trial_.tokens());
    if (batch_size == result_.main_batch_size) return all;
    if (result_.device == Device::cpu) return std::min({all, few_launches, to_cover(512)});
    const bool are_slow = settings_.quick || parse_tier_name(result_.name).needs_python();
    return std::min(all, are_slow ? few_launches : 8192);
  }

  RunReply run(const Case& which, int64_t launches) const {
    RunReply reply = subject_.run(trial_, which, {.count = launches});
    // The last launch wraps round only to fill its batch.
    const int64_t wanted = std::max(settings_.later_chunk ? 0 : which.batch_size, trial_.tokens());
    if (per_token_ && reply.outputs.rows > wanted) reply.outputs = reply.outputs.first(wanted);
    return reply;
  }

  // This and the checks below return whether the case failed.
  bool verify_case(const Case& which, CaseResult& one) {
    in_hand_ = which;
    const bool is_main = which.batch_size == result_.main_batch_size;
    RunReply reply = run(which, launches_at(which.batch_size));
    Returned& outputs = reply.outputs;
    subject_.signatures[which.stage] = reply.signature;
    one.rows = per_token_ ? outputs.rows : which.batch_size;
    const std::string hash = subject_.judge.hash(outputs);
    one.outputs_hash = one.outputs_hash.empty() ? hash : ContentHash().add(one.outputs_hash).add(hash).hex();
    if (!per_token_) {
      const bool is_wrong = check_values(reply, one, false);
      return check_guards(reply) || is_wrong;
    }

    if (is_main) result_.stage = reply.stage;
    const Returned& main = is_main ? outputs : outputs_.main;
    const RowComparison comparison = compare_answers(subject_.judge, trial_, outputs, main);
    one.from_main_case = comparison.difference;
    const bool same_as_main =
        !is_main && outputs.rows > 0 && outputs == main.gather(run_of(0, outputs.rows, trial_.tokens()));
    bool failed = outputs.rows > 0 && check_values(reply, one, same_as_main);
    failed |= check_guards(reply);
    failed |= check_determinism(reply);
    failed |= check_invariance(comparison, which);
    if (is_main) {
      outputs_.main = std::move(outputs);
    } else if (settings_.keep_outputs && !same_as_main && outputs.rows > 0) {
      outputs_.differing[which.batch_size] = std::move(outputs);
    }
    return failed;
  }

  bool check_values(const RunReply& reply, CaseResult& one, bool same_as_main) {
    const CaseResult& main = *std::ranges::find(result_.cases, result_.main_batch_size, &CaseResult::batch_size);
    const bool main_is_wrong = first_wrong_ && first_wrong_->first.which.batch_size == main.batch_size;
    if (same_as_main && !main_is_wrong && reply.outputs.rows >= trial_.tokens()) {
      one.details = main.details;
      return false;
    }
    Judgement judgement = trial_.judge_ordinary(reply);
    const bool failed = subject_.count_ordinary(judgement, one.batch_size);
    one.details = one.details.with_largest(judgement.largest);
    if (&one == &main) result_.details = result_.details.with(judgement.declared);
    // Another size may reach a kernel that needs other declarations, but most give the main case's bits.
    if (judgement.faults.empty() && !same_as_main) note_needed_declarations(subject_, trial_, reply);
    if (failed && !first_wrong_) {
      note_missing_declaration(subject_, trial_, reply);
      first_wrong_.emplace(reply, std::move(judgement));
    }
    return failed;
  }

  bool check_guards(const RunReply& reply) {
    if (reply.used_own_memory) {
      tally_.skip(checks::guards, "it returns memory of its own; take out= to have it guarded");
    } else {
      tally_.ran(checks::guards);
    }
    for (const std::string& overrun : reply.overruns)
      tally_.fail({checks::guards, reply.which.batch_size, -1, no_expert, overrun});
    if (reply.overruns.empty() || !settings_.wants(checks::guards)) return false;
    lapses_.push_back({checks::guards, reply.which});
    return true;
  }

  bool check_determinism(const RunReply& reply) {
    const int64_t size = reply.which.batch_size;
    if (!settings_.wants(checks::determinism) || size == 0) return false;
    const int64_t others = subject_.on_gpu() ? few_launches : std::clamp<int64_t>(64 / size, 1, few_launches);
    const Returned again =
        run(reply.which, std::min(launches_at(size), size == result_.main_batch_size ? 1024 : others)).outputs;
    tally_.ran(checks::determinism);
    // Row for row, since a batch larger than the fixture holds a token twice.
    const auto has_answer = [&](int64_t row) { return trial_.has_answer(row % trial_.tokens()); };
    return fail_if_changed(checks::determinism,
                           compare_rows(subject_.judge, again, reply.outputs, again.rows, has_answer), reply.which,
                           "in an earlier run with the same inputs");
  }

  bool check_invariance(const RowComparison& comparison, const Case& which) {
    return subject_.must_be_invariant() && settings_.wants(checks::invariance) &&
           fail_if_changed(checks::invariance, comparison, which, fmt::format("at M = {}", result_.main_batch_size));
  }

  bool fail_if_changed(const Check& check, const RowComparison& comparison, const Case& which,
                       const std::string& when) {
    if (!comparison.first) return false;
    const Failure& change = *comparison.first;
    tally_.fail({check, which.batch_size, change.token, change.expert, change.message + " " + when},
                comparison.difference.changes());
    lapses_.push_back({check, which, change.token});
    return true;
  }

  void list_kernels() {
    const auto launched = subject_.kernels(trial_, cases_run());
    for (size_t i = 0; i < launched.size(); ++i)
      std::ranges::find(result_.cases, outputs_.batch_sizes[i], &CaseResult::batch_size)->kernels = launched[i];
  }

  void conclude_invariance() {
    if (!settings_.wants(checks::invariance)) return;
    std::vector<int64_t> differing;
    int compared = 0;
    for (const CaseResult& one : result_.cases) {
      compared += one.from_main_case.tokens > 0 ? 1 : 0;
      if (!one.from_main_case.identical()) differing.push_back(one.batch_size);
    }
    if (compared < 2 && differing.empty()) return tally_.skip(checks::invariance, "it needs two batch sizes");
    result_.batch_invariant = differing.empty();
    tally_.ran(checks::invariance, differing.empty()
                                       ? ""
                                       : fmt::format("M = {} gave other bits than M = {}",
                                                     format_number_list(differing), result_.main_batch_size));
  }

  // Only once every case has run, since this launches the tier at the other sizes too.
  void explain_failures() {
    if (first_wrong_) {
      in_hand_ = first_wrong_->first.which;
      triage_case(subject_, trial_, first_wrong_->first, first_wrong_->second);
      in_hand_.reset();
    }
    for (const auto& [check, which, token] : lapses_) {
      const bool overran = check == checks::guards;
      const FaultKind kind = overran ? FaultKind::layout : FaultKind::variance;
      // Wrong values differ from right ones too.
      if (subject_.has_fault(kind) || (first_wrong_ && !overran)) continue;
      const auto overruns = [&](const Case& other) { return !subject_.run(trial_, other).overruns.empty(); };
      add_fault(kind, check, token,
                {which.batch_size, check == checks::invariance ? result_.main_batch_size : which.batch_size},
                wrong_sizes_text(subject_.case_outcomes({check}),
                                 overran ? subject_.trying(trial_, which, overruns) : WrongAt()));
    }
  }

  void note_crash(const TierCrash& crash) {
    subject_.lost = true;
    subject_.mark_crashed(in_hand_ ? fmt::format("{}: {}", place_text(*in_hand_), crash.what()) : crash.what());
    for (CaseResult& one : result_.cases) {
      if (one.verdict != Verdict::skipped) continue;
      if (in_hand_ && one.batch_size == in_hand_->batch_size) one.verdict = Verdict::crashed;
      one.reason = "the tier crashed";
    }
    if (!in_hand_) return;

    const int64_t size = in_hand_->batch_size;
    SizeOutcomes tried = subject_.case_outcomes({});
    tried[size] = true;
    WrongAt crashes_at;
    if (subject_.can_go_on_after(crash)) {
      crashes_at = subject_.trying(trial_, *in_hand_, [&](const Case& other) {
        return subject_.run(trial_, other).outputs.rows != other.batch_size;
      });
    }
    // The main case runs first, so nothing may be known of the smaller ones.
    const auto smallest = std::ranges::find(result_.cases, Verdict::skipped, &CaseResult::verdict);
    if (crashes_at && smallest != result_.cases.end() && smallest->batch_size < size)
      tried[smallest->batch_size] = crashes_at(smallest->batch_size).value_or(true);
    // One that crashes at every size needs no help to do so again.
    if (std::ranges::all_of(tried, [](const auto& one) { return one.second; })) return;
    if (!subject_.has_fault(FaultKind::shapes))
      add_fault(FaultKind::shapes, checks::guards, 0, {size}, wrong_sizes_text(tried, crashes_at));
  }

  void add_fault(FaultKind kind, const Check& check, int64_t last_token, const std::set<int64_t>& batch_sizes,
                 const std::string& where) {
    const int64_t tokens = std::min(std::max<int64_t>(last_token + 1, 32), trial_.tokens());
    subject_.add_fault({.kind = kind, .found_by = subject_.lost ? "crash" : check, .where = where},
                       [&] { return trial_.sample(run_of(0, tokens))->evidence(); },
                       {{"batch-sizes", size_list(batch_sizes)}, {"checks", check}});
  }

  Subject& subject_;
  Trial& trial_;
  const VerifySettings& settings_ = subject_.settings;
  TierResult& result_ = subject_.result;
  Tally& tally_ = subject_.tally;
  const bool per_token_ = subject_.stage.per_token;
  TierOutputs outputs_{result_.name};
  std::map<int64_t, std::vector<Case>> taken_;  // by batch size
  std::optional<Case> in_hand_;                 // which a crash is blamed on
  std::optional<std::pair<RunReply, Judgement>> first_wrong_;
  std::vector<Lapse> lapses_;
};

}  // namespace

TierOutputs verify_tier(Subject& subject, Trial& trial) {
  return subject.lost ? TierOutputs() : TierVerifier(subject, trial).verify();
}

TierOutputs verify_recording(Subject& subject, Trial& trial, const ListedTier& tier) {
  TierResult& result = subject.result;
  const std::string name = tier.name.substr(recording_prefix.size());
  auto [reply, unread] = trial.recording(name, subject.settings.step.value_or(subject.stage.name));
  static_cast<TierOutcome&>(result) = {tier.name, reply.stage, Device::recording, tier.named};
  subject.off_stage = reply.outputs.rows == 0;
  if (subject.off_stage) {
    result.verdict = Verdict::unsupported;
    result.reason = "it holds nothing of that stage";
    return {};
  }
  result.cases_run = 1;
  result.unread = std::move(unread);
  const Judgement judgement = trial.judge_ordinary(reply);
  const bool failed = subject.count_ordinary(judgement, 0);
  result.details = result.details.with(judgement.declared);
  for (const Check& check : subject.stage.all_checks()) {
    if (!subject.stage.is_value_check(check) && check != checks::dispatch)
      subject.tally.skip(check, "a recording cannot be run");
  }
  if (judgement.faults.empty()) note_needed_declarations(subject, trial, reply);
  if (failed) {
    note_missing_declaration(subject, trial, reply);
    triage_recording(subject, trial, name, reply, judgement);
  }
  return {tier.name, std::move(reply.outputs)};
}

}  // namespace routerlab
