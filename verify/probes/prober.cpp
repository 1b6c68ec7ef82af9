#include "verify/probes/prober.h"

#include <algorithm>
#include <utility>

#include "core/support/names.h"
#include "core/support/progress.h"
#include "stages/route/diagnosis/declaration_cost.h"
#include "stages/route/probes/tie_rule.h"
#include "verify/engine/triage.h"
#include "verify/probes/catalogue.h"

namespace routerlab::probes {
namespace {

// One tier taking one probe.
class Sitting {
 public:
  // `ordinary` has the fixture's own router.
  Sitting(const Probe& probe, Subject& subject, const References& ordinary)
      : probe_(probe), subject_(subject), ordinary_(ordinary), result_{probe.name} {}

  // The worker must hold the trial's fixture.
  void take(References& trial) {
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
      std::vector<std::string> remarks = {tie_rule_.text(), remark_};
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

  void make(const Attempt& attempt, References& trial) {
    const std::string declined = subject_.worker.declines(attempt.which);
    if (!declined.empty()) {
      declined_ = declined;
      return;
    }
    RunReply reply = subject_.run(attempt.which, attempt.launches);
    if (!reply.changed_inputs.empty())
      return fail(attempt, trial, {.message = "it changed its " + join(reply.changed_inputs, " and its ")},
                  {probe_.kind});
    if (!reply.overruns.empty() && subject_.settings.wants(Check::guards) && !subject_.has_fault(FaultKind::layout))
      return fail(attempt, trial, {.message = reply.overruns.front()}, {FaultKind::layout});

    const Truth truth = subject_.truth(trial, reply);
    if (!repeats_right_rows(reply.outputs, trial)) {
      const Judgement judgement = judge(truth, reply.outputs);
      if (!judgement.faults.empty() && !is_coarser_fallback(truth, reply.outputs))
        return on_wrong_values(attempt, trial, reply, judgement);
      if (judgement.faults.empty()) weigh_declarations(truth, reply.outputs, judgement);
      if (const std::string limit = probe_.look_closer != nullptr ? probe_.look_closer(truth, reply.outputs) : "";
          !limit.empty()) {
        add_finding(limit);
        return fail(attempt, trial, {.message = limit}, {FaultKind::selection});
      }
      if (probe_.trials == ties) tie_rule_.observe(truth, reply.outputs);
      if (reply.outputs.rows() > right_.rows() || right_trial_ != &trial) right_ = reply.outputs;
      right_trial_ = &trial;
    }
    if (probe_.trials == non_finite_rows) compare_clean_rows(attempt, trial, reply.outputs);
    ++passed_;
  }

  // Ordinary tokens have had their cost told.
  void weigh_declarations(const Truth& truth, const Outputs& outputs, const Judgement& judgement) {
    const std::pair harm{judgement.weights.max_absolute, judgement.routing.near_ties};
    if (probe_.trials == nullptr || probe_.is_finding || harm <= subject_.worst_probe_harm) return;
    const std::vector<std::string> needed = needed_declarations(truth, outputs);
    if (needed.empty()) return;
    subject_.worst_probe_harm = harm;
    const Judgement once = judge(truth, outputs.first(truth.logits.tokens()));
    subject_.result.probe_cost = fmt::format("passes the {} probe as declared ({}): {}", probe_.name,
                                             join(needed, ", "), cost_text(once.logits, once.routing, once.weights));
  }

  // For rows that are not aligned, cuBLAS turns to kernels that round the product and then add the bias. That says
  // nothing against its handling of the layout, so it is told and not failed.
  bool is_coarser_fallback(const Truth& truth, const Outputs& outputs) {
    if (probe_.kind != FaultKind::layout || !truth.router.bias) return false;
    Declaration rounding_twice = outputs.declaration;
    rounding_twice.rounds_before_bias = true;
    if (!judge(truth, outputs, rounding_twice).faults.empty()) return false;
    remark_ = "on such a layout it rounds the product before it adds the bias";
    return true;
  }

  // Judging costs more than launching, and most tiers give the same bits every time.
  bool repeats_right_rows(const Outputs& outputs, const References& trial) const {
    if (right_trial_ != &trial || right_.rows() < std::min(outputs.rows(), trial.tokens())) return false;
    return outputs == gather_rows(right_, run_of(0, outputs.rows(), trial.tokens()));
  }

  // The clean rows must have the bits that they have among other clean rows, if those are steady themselves.
  void compare_clean_rows(const Attempt& attempt, References& trial, const Outputs& outputs) {
    const std::vector<int64_t> clean = trial.tokens_with_answers();
    const auto among = [&](int64_t stand_in) {
      Launches launches = attempt.launches;
      launches.tokens = run_of(0, trial.tokens());
      for (int64_t& token : launches.tokens) token = trial.has_answer(token) ? token : stand_in;
      return subject_.run(attempt.which, launches).outputs;
    };
    const auto compare = [&](const Outputs& a, const Outputs& b) {
      return compare_rows(a, b, a.rows(), [&](int64_t row) { return trial.has_answer(row); }).first;
    };
    if (clean.empty() || subject_.has_fault(FaultKind::variance)) return;
    const Outputs control = among(clean.front());
    std::optional<Failure> change = compare(outputs, control);
    if (!change || compare(among(clean.back()), control)) return;
    change->message += " when no row is NaN or infinite";
    fail(attempt, trial, *change, {probe_.kind});
  }

  void on_wrong_values(const Attempt& attempt, References& trial, const RunReply& reply, const Judgement& judgement) {
    if (!attempt.how.empty() && !is_rewrite(trial) && is_wrong_plainly(attempt, trial))
      return on_wrong_plainly(attempt, trial, reply, judgement);
    if (uses_fixtures_weight(trial, reply.outputs))
      return give_up(Verdict::unsupported, "it uses a weight of its own, and not the router's that it is given");
    if (attempt.how.empty() && (probe_.is_finding || is_echo(attempt, judgement)))
      return give_up(Verdict::skipped, already_wrong);

    Diagnosis diagnosis{probe_.kind};
    if (attempt.how.empty()) {
      const Diagnosis found = diagnose(subject_.truth(trial, reply), reply.outputs, judgement, subject_.is_gate());
      if (!found.sentence.empty() || !is_its_kind(reply.outputs, judgement)) diagnosis = found;
    }
    where_ = fmt::format("{}. {}", wrong_sizes(attempt, trial),
                         places_text(judgement, reply.outputs, attempt.which.batch_size));
    fail(attempt, trial, judgement.failures.front(), diagnosis, attempt.how.empty());
  }

  // What is wrong on ordinary inputs is wrong on most others too, and is no new fault. Ids that cannot be used are.
  bool is_echo(const Attempt& attempt, const Judgement& judgement) const {
    return !subject_.wrong_on_fixture.empty() && !subject_.right_sizes.contains(attempt.which.batch_size) &&
           (probe_.kind != FaultKind::invalid_ids || judgement.invalid_ids == 0 ||
            subject_.has_fault(FaultKind::invalid_ids) || subject_.has_fault(FaultKind::shapes));
  }

  // Only a tier's first fault is worth the launches, and only one that comes every time can be followed to its edge.
  std::string wrong_sizes(const Attempt& attempt, References& trial) {
    const int64_t failed = attempt.which.batch_size;
    SizeOutcomes tried = {{failed, true}};
    if (!subject_.result.faults.empty() || probe_.is_finding || !probe_.by_default ||
        attempt.launches.condition != Condition::none)
      return wrong_sizes_text(tried);
    const WrongAt wrong_at = subject_.trying([&](int64_t size) {
      Case which = attempt.which;
      which.batch_size = size;
      const RunReply reply = subject_.run(which, {.count = (failed * attempt.launches.count + size - 1) / size});
      return !judge(subject_.truth(trial, reply), reply.outputs).faults.empty();
    });
    for (const int64_t size : subject_.sizes_run()) {
      if (const std::optional<bool> is_wrong = size == failed ? std::nullopt : wrong_at(size)) tried[size] = *is_wrong;
    }
    return wrong_sizes_text(tried, wrong_at);
  }

  // That is another check's or probe's to report. But the race probes run on ordinary inputs, which have had their
  // turn.
  void on_wrong_plainly(const Attempt& attempt, References& trial, const RunReply& reply, const Judgement& judgement) {
    if (probe_.kind != FaultKind::races || probe_.is_finding || !subject_.wrong_on_fixture.empty())
      return give_up(Verdict::skipped, already_wrong);
    Diagnosis diagnosis = diagnose(subject_.truth(trial, reply), reply.outputs, judgement, subject_.is_gate());
    if (diagnosis.sentence.empty())
      diagnosis = {FaultKind::races, "The same launches were also wrong without the probe's condition."};
    fail(attempt, trial, judgement.failures.front(), diagnosis);
  }

  // A probe of the choice can come upon wrong logits, and a probe of the product upon a wrong choice.
  bool is_its_kind(const Outputs& outputs, const Judgement& judgement) const {
    const bool wrong_logits = judgement.faults.contains(Check::logits);
    if (probe_.kind == FaultKind::selection || probe_.kind == FaultKind::extremes || probe_.trials == every_expert)
      return !wrong_logits;
    if (probe_.kind == FaultKind::invalid_ids) return !wrong_logits || judgement.unwritten_logits > 0;
    if (probe_.trials == one_hot || probe_.trials == whole_numbers) return wrong_logits || !outputs.logits;
    return probe_.kind != FaultKind::unknown;
  }

  bool is_wrong_plainly(const Attempt& attempt, References& trial) {
    if (attempt.launches.first_row > 0) return !subject_.wrong_on_fixture.empty();
    // A race may strike a plain launch too.
    for (int tries = 0; tries < 2; ++tries) {
      const RunReply plain = subject_.run(attempt.which.batch_size,
                                          {.count = attempt.launches.count, .poisoned = attempt.launches.poisoned});
      if (judge(subject_.truth(trial, plain), plain.outputs).faults.empty()) return false;
    }
    return true;
  }

  // As a closure over a model's own layer does.
  bool uses_fixtures_weight(const References& trial, const Outputs& outputs) const {
    const Router& own = ordinary_.fixture().router;
    if (subject_.is_gate() || !subject_.wrong_on_fixture.empty() || trial.fixture().router.weight == own.weight)
      return false;
    const Tokens& tokens = trial.fixture().tokens;
    Router weight_only = trial.fixture().router;
    weight_only.weight = own.weight;
    return std::ranges::any_of(std::array<const Router*, 2>{&own, &weight_only}, [&](const Router* router) {
      return judge({*router, tokens, reference_logits(*router, tokens.hidden)}, outputs).faults.empty();
    });
  }

  void on_crash(const Attempt& attempt, References& trial, const TierCrash& crash) {
    const bool harmless = dynamic_cast<const TierError*>(&crash) != nullptr;
    if (harmless && probe_.may_refuse) {
      const std::vector<std::string> lines = split(trimmed(crash.what()), '\n');
      declined_ = "it refused: " + (lines.empty() ? "" : lines.back());  // a traceback ends with the error
      return;
    }
    if (probe_.is_finding) add_finding("it crashes " + attempt.how);
    fail(attempt, trial, {.message = crash.what()}, {probe_.kind});
    result_.verdict = Verdict::crashed;
    if (counts_as_fault())
      subject_.mark_crashed(fmt::format("in the {} probe at M = {}{}: {}", probe_.name, attempt.which.batch_size,
                                        attempt.how.empty() ? "" : ", " + attempt.how, crash.what()));
    // Each death costs a new worker, and each hang the whole time-out.
    constexpr int most_earlier_crashes = 2;
    const bool often =
        std::ranges::count(subject_.result.probes, Verdict::crashed, &ProbeResult::verdict) >= most_earlier_crashes;
    subject_.lost = !subject_.can_go_on_after(crash) || (often && !harmless);
  }

  void add_finding(const std::string& text) {
    if (!std::exchange(result_.finding, true)) subject_.result.findings.push_back({probe_.name, text});
    subject_.tally.ran(probe_.check());
  }

  bool counts_as_fault() const { return !result_.finding || subject_.settings.strict; }

  // A failure that `lies_in_inputs` needs no probe to show again.
  void fail(const Attempt& attempt, const References& trial, Failure failure, const Diagnosis& diagnosis,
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
    ReplayFlags flags = {{"checks", value_checks}, {"batch-sizes", std::to_string(size)}};
    if (!lies_in_inputs) {
      const bool is_a_case = std::ranges::count(subject_.sizes_run(), size) > 0;
      flags = {{"checks", (diagnosis.kind == probe_.kind ? "" : "guards,") + name_of(probe_.check())},
               {"probes", probe_.name},
               {"batch-sizes", std::to_string(is_a_case ? size : subject_.sizes_run().front())}};
    }
    const Fixture evidence = !lies_in_inputs      ? ordinary_.fixture()
                             : subject_.is_gate() ? trial.fixture_for_gates()
                                                  : trial.fixture();
    if (where_.empty()) where_ = wrong_sizes_text({{size, true}});
    subject_.add_fault(
        {.kind = diagnosis.kind, .found_by = probe_.name, .diagnosis = diagnosis.sentence, .where = where_}, &evidence,
        flags);
  }

  const Probe& probe_;
  Subject& subject_;
  const References& ordinary_;
  ProbeResult result_;
  bool applies_ = false;
  bool over_ = false;  // its verdict is settled
  int passed_ = 0;
  std::string declined_, remark_, where_;
  TieRule tie_rule_;
  Outputs right_;  // that were judged, and passed
  const References* right_trial_ = nullptr;
};

}  // namespace

void run_probes(const References& references, const std::vector<Subject*>& subjects, const VerifySettings& settings,
                WorkerClient& worker) {
  if (subjects.empty() || references.tokens_with_answers().empty()) return;
  References ordinary = ordinary_sample(references);
  bool holds_ordinary = false;
  for (const Probe& probe : all_probes()) {
    if (!settings.wants(probe.check()) || !settings.probes.contains(probe.name)) continue;
    std::vector<Sitting> sittings;
    for (Subject* subject : subjects) sittings.emplace_back(probe, *subject, ordinary);
    const auto take = [&](References& trial) {
      if (!holds_ordinary || &trial != &ordinary)
        worker.load(trial.fixture().router, trial.fixture().tokens, &trial.gate_logits(), is_rewrite(trial));
      holds_ordinary = &trial == &ordinary;
      for (Sitting& sitting : sittings) sitting.take(trial);
    };
    if (probe.trials == nullptr) {
      take(ordinary);
    } else {
      for (References& trial : probe.trials(ordinary)) take(trial);
    }
    for (Sitting& sitting : sittings) sitting.finish();
  }
}

}  // namespace routerlab::probes
