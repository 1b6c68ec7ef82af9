#include "verify/probes/prober.h"

#include <algorithm>

#include "core/support/names.h"
#include "core/support/progress.h"
#include "core/support/random.h"

namespace routerlab::probes {
namespace {

constexpr const char* refusal = "it refused: ";

// One tier taking one probe.
class Sitting {
 public:
  Sitting(const Probe& probe, Subject& subject, const Trial& ordinary)
      : probe_(probe),
        subject_(subject),
        ordinary_(ordinary),
        examiner_(subject.judge.examiner(probe, subject, ordinary)),
        result_{probe.name} {}

  void take(Trial& trial) {
    const Attempts attempts = probe_.attempts(subject_, trial);
    applies_ |= !attempts.empty();
    if (attempts.empty() || is_excused()) return;
    for (const Attempt& attempt : attempts) {
      if (over_) return;
      show_progress(
          fmt::format("probing {}: {} at M = {}", subject_.result.name, probe_.name, attempt.which.batch_size));
      try {
        make(attempt, trial);
      } catch (const NotMeasurable& cause) {
        give_up(Verdict::skipped, cause.what());
        subject_.worker.retire();  // a capture that failed can leave an error behind in the tier's own runtime
      } catch (const TierCrash& crash) {
        on_crash(attempt, trial, crash);
      } catch (const Error& error) {
        if (error.code() != ExitCode::machine_unable) throw;
        give_up(Verdict::skipped, error.what());
      }
    }
  }

  void finish() {
    if (!applies_) return;
    if (!over_ && passed_ > 0) {
      result_.verdict = Verdict::pass;
      std::vector<std::string> remarks = examiner_->remarks();
      if (!declined_.empty()) remarks.push_back("it declined some cases: " + declined_);
      std::erase(remarks, "");
      result_.detail = join(remarks, "; ");
      subject_.tally.ran(probe_.check());
    } else if (!over_) {
      give_up(Verdict::unsupported, declined_);
    }
    subject_.result.probes.push_back(result_);
  }

 private:
  bool is_excused() {
    if (over_) return true;
    const auto precondition = subject_.info.preconditions.find(probe_.name);
    if (precondition != subject_.info.preconditions.end()) {
      result_.exemption = Exemption::precondition;
      give_up(Verdict::skipped, precondition->second);
    } else if (subject_.settings.waived_probes.contains(probe_.name)) {
      result_.exemption = Exemption::waived;
      give_up(Verdict::skipped, "");
    } else if (subject_.lost) {
      give_up(Verdict::skipped, "the tier crashed");
    } else if (probe_.is_finding && probe_.may_refuse && !subject_.settings.strict && subject_.on_gpu() &&
               subject_.worker.is_caller()) {
      give_up(Verdict::skipped, "a fault would end the caller's use of the GPU; give a function that can be imported");
    }
    return over_;
  }

  void give_up(Verdict verdict, std::string reason) {
    result_.verdict = verdict;
    result_.detail = std::move(reason);
    over_ = true;
  }

  void make(const Attempt& attempt, Trial& trial) {
    const std::string declined = subject_.declines(trial, attempt.which);
    if (!declined.empty()) {
      if (!declined_.starts_with(refusal)) declined_ = declined;
      return;
    }
    const RunReply reply = subject_.run(trial, attempt.which, attempt.launches);
    if (!reply.changed_inputs.empty())
      return fail(attempt, trial, {.message = "it changed its " + join(reply.changed_inputs, " and its ")},
                  {probe_.kind});
    if (!reply.overruns.empty() && subject_.settings.wants(checks::guards) && !subject_.has_fault(FaultKind::layout))
      return fail(attempt, trial, {.message = reply.overruns.front()}, {FaultKind::layout});
    if (!repeats_right_rows(reply.outputs, trial)) judge(attempt, trial, reply);
    if (!over_ && probe_.spoils_rows) compare_clean_rows(attempt, trial, reply.outputs);
    ++passed_;
  }

  void judge(const Attempt& attempt, Trial& trial, const RunReply& reply) {
    const Judgement judgement = trial.judge(reply);
    for (const Finding& finding : judgement.findings) subject_.tally.add_finding(finding);
    if (!judgement.faults.empty() && !examiner_->excuses(trial, reply))
      return on_wrong_values(attempt, trial, reply, judgement);
    if (const std::string limit = examiner_->look_closer(trial, reply, judgement); !limit.empty()) {
      add_finding(limit);
      return fail(attempt, trial, {.message = limit}, {FaultKind::selection});
    }
    if (!subject_.stage.per_token) return;
    if (reply.outputs.rows > right_.rows || right_trial_ != &trial) right_ = reply.outputs;
    right_trial_ = &trial;
  }

  // Judging costs more than launching, and most tiers give the same bits every time.
  bool repeats_right_rows(const Returned& outputs, const Trial& trial) const {
    if (right_trial_ != &trial || right_.rows < std::min(outputs.rows, trial.tokens())) return false;
    return outputs == right_.gather(run_of(0, outputs.rows, trial.tokens()));
  }

  // The clean rows must have the bits that they have among other clean rows, if those are steady themselves.
  void compare_clean_rows(const Attempt& attempt, Trial& trial, const Returned& outputs) {
    const std::vector<int64_t> clean = trial.tokens_with_answers();
    const auto is_clean = [&](int64_t row) { return trial.has_answer(row % trial.tokens()); };
    const auto among = [&](int64_t stand_in) {
      Launches launches = attempt.launches;
      launches.tokens = run_of(0, trial.tokens());
      for (int64_t& token : launches.tokens) token = is_clean(token) ? token : stand_in;
      return subject_.run(trial, attempt.which, launches).outputs;
    };
    const auto compare = [&](const Returned& a, const Returned& b) {
      return compare_rows(subject_.judge, a, b, a.rows, is_clean).first;
    };
    if (clean.empty() || subject_.has_fault(FaultKind::variance)) return;
    const Returned control = among(clean.front());
    std::optional<Failure> change = compare(outputs, control);
    if (!change || compare(among(clean.back()), control)) return;
    change->message += " when no row is NaN or infinite";
    fail(attempt, trial, *change, {probe_.kind});
  }

  void on_wrong_values(const Attempt& attempt, Trial& trial, const RunReply& reply, const Judgement& judgement) {
    const bool is_plain = attempt.how.empty();
    if (!is_plain && !trial.problem(attempt.which)->rewrites && is_wrong_plainly(attempt, trial))
      return on_wrong_plainly(attempt, trial, reply, judgement);
    if (const std::string reason = examiner_->rules_out(trial, reply); !reason.empty())
      return give_up(Verdict::unsupported, reason);
    if (is_plain && (probe_.is_finding || is_echo(attempt, judgement))) return give_up(Verdict::skipped, already_wrong);

    Diagnosis diagnosis{probe_.kind};
    if (is_plain) {
      const Diagnosis found = trial.diagnose(reply, judgement);
      if (!found.sentence.empty() || probe_.kind == FaultKind::unknown || !examiner_->is_its_kind(trial, reply))
        diagnosis = found;
    }
    // Only a tier's first fault is worth the launches, and only one that comes every time can be followed to its edge.
    const bool searches = subject_.result.faults.empty() && !probe_.is_finding && probe_.by_default &&
                          attempt.launches.condition == Condition::none;
    const int64_t size = attempt.which.batch_size;
    where_ = searches ? subject_.find_wrong_sizes(trial, reply) : wrong_sizes_text({{size, true}});
    if (subject_.stage.per_token) where_ += ". " + places_text(judgement, reply.outputs.rows, size);
    if (probe_.keeps_checks) subject_.tally.add(judgement, size);
    fail(attempt, trial, judgement.failures.front(), diagnosis, is_plain && subject_.stage.per_token);
  }

  // What is wrong on ordinary inputs is wrong on most others too, and is no new fault. Ids that cannot be used are.
  bool is_echo(const Attempt& attempt, const Judgement& judgement) const {
    return !subject_.wrong_on_fixture.empty() && !subject_.right_sizes.contains(attempt.which.batch_size) &&
           (probe_.kind != FaultKind::invalid_ids || !judgement.has_invalid_ids ||
            subject_.has_fault(FaultKind::invalid_ids) || subject_.has_fault(FaultKind::shapes));
  }

  // That is another check's or probe's to report. But the race probes run on ordinary inputs, which have had their
  // turn.
  void on_wrong_plainly(const Attempt& attempt, Trial& trial, const RunReply& reply, const Judgement& judgement) {
    if (probe_.kind != FaultKind::races || probe_.is_finding || !subject_.wrong_on_fixture.empty())
      return give_up(Verdict::skipped, already_wrong);
    Diagnosis diagnosis = trial.diagnose(reply, judgement);
    if (diagnosis.sentence.empty())
      diagnosis = {FaultKind::races, "The same launches were also wrong without the probe's condition."};
    fail(attempt, trial, judgement.failures.front(), diagnosis);
  }

  bool is_wrong_plainly(const Attempt& attempt, Trial& trial) {
    if (attempt.launches.first_row > 0) return !subject_.wrong_on_fixture.empty();
    const Case which = subject_.case_at(attempt.which.batch_size, attempt.which.variant);
    // A race may strike a plain launch too.
    for (int tries = 0; tries < 2; ++tries) {
      const Launches plain{.count = attempt.launches.count, .poisoned = attempt.launches.poisoned};
      if (trial.judge(subject_.run(trial, which, plain)).faults.empty()) return false;
    }
    return true;
  }

  void on_crash(const Attempt& attempt, Trial& trial, const TierCrash& crash) {
    const bool harmless = dynamic_cast<const TierError*>(&crash) != nullptr;
    if (harmless && probe_.may_refuse) {
      const std::vector<std::string> lines = split(trimmed(crash.what()), '\n');
      declined_ = refusal + (lines.empty() ? "" : lines.back());  // a traceback ends with the error
      return;
    }
    if (probe_.is_finding) add_finding("it crashes " + attempt.how);
    fail(attempt, trial, {.message = crash.what()}, {probe_.kind});
    result_.verdict = Verdict::crashed;
    if (counts_as_fault())
      subject_.mark_crashed(
          fmt::format("in the {} probe {}: {}", probe_.name, place_text(attempt.which, attempt.how), crash.what()));
    // Each death costs a new worker, and each hang the whole time-out.
    constexpr int most_earlier_crashes = 2;
    const bool often =
        std::ranges::count(subject_.result.probes, Verdict::crashed, &ProbeResult::verdict) >= most_earlier_crashes;
    subject_.lost = !subject_.can_go_on_after(crash) || (often && !harmless);
  }

  void add_finding(const std::string& text) {
    result_.finding = true;
    subject_.tally.add_finding({probe_.name, text});
    subject_.tally.ran(probe_.check());
  }

  bool counts_as_fault() const { return !result_.finding || subject_.settings.strict; }

  // A failure that `lies_in_inputs` needs no probe to show again.
  void fail(const Attempt& attempt, const Trial& trial, Failure failure, const Diagnosis& diagnosis,
            bool lies_in_inputs = false) {
    const std::string how = attempt.how.empty() ? "" : ", " + attempt.how;
    give_up(Verdict::fail, fmt::format("at M = {}{}: {}", attempt.which.batch_size, how, failure.message));
    if (probe_.is_finding) add_finding("it is wrong " + attempt.how);
    if (!counts_as_fault()) return;
    failure.check = probe_.check();
    failure.batch_size = attempt.which.batch_size;
    failure.message = fmt::format("{}{}: {}", probe_.name, how, failure.message);
    subject_.tally.fail_once_more(failure);

    const int64_t size = attempt.which.batch_size;
    ReplayFlags flags = {{"checks", join(subject_.stage.value_checks, ",")}, {"batch-sizes", std::to_string(size)}};
    if (!lies_in_inputs) {
      const bool is_a_case = std::ranges::count(subject_.sizes_run(), size) > 0;
      flags = {{"checks", (diagnosis.kind == probe_.kind ? "" : "guards,") + probe_.check()},
               {"probes", probe_.name},
               {"batch-sizes", std::to_string(is_a_case ? size : subject_.sizes_run().front())}};
    }
    if (where_.empty()) where_ = wrong_sizes_text({{size, true}});
    subject_.add_fault(
        {.kind = diagnosis.kind, .found_by = probe_.name, .diagnosis = diagnosis.sentence, .where = where_},
        [&] { return lies_in_inputs ? trial.evidence_for(attempt.which) : ordinary_.evidence(); }, flags);
  }

  const Probe& probe_;
  Subject& subject_;
  const Trial& ordinary_;
  std::unique_ptr<Examiner> examiner_;
  ProbeResult result_;
  bool applies_ = false;
  bool over_ = false;  // its verdict is settled
  int passed_ = 0;
  std::string declined_, where_;
  Returned right_;  // that were judged, and passed
  const Trial* right_trial_ = nullptr;
};

// ordinary_tokens of those that have answers, repeated at random if there are fewer.
std::shared_ptr<Trial> ordinary_sample(const Trial& all) {
  std::vector<int64_t> tokens = all.tokens_with_answers();
  const int64_t available = std::ssize(tokens);
  Random random(0);
  while (std::ssize(tokens) < ordinary_tokens) tokens.push_back(tokens[random.below(available)]);
  tokens.resize(ordinary_tokens);
  return all.sample(tokens);
}

}  // namespace

void run_probes(const Trial& fixture, const std::vector<Subject*>& subjects) {
  if (subjects.empty() || fixture.tokens_with_answers().empty()) return;
  const VerifySettings& settings = subjects.front()->settings;
  const std::shared_ptr<Trial> ordinary = ordinary_sample(fixture);
  for (const Probe& probe : settings.judge->probes()) {
    if (!settings.wants(probe.check()) || !settings.probes.contains(probe.name)) continue;
    std::vector<Sitting> sittings;
    sittings.reserve(subjects.size());
    for (Subject* subject : subjects) sittings.emplace_back(probe, *subject, *ordinary);
    for (const std::shared_ptr<Trial>& trial : probe.trials ? probe.trials(*ordinary) : Trials{ordinary}) {
      for (Sitting& sitting : sittings) sitting.take(*trial);
    }
    for (Sitting& sitting : sittings) sitting.finish();
  }
}

}  // namespace routerlab::probes
