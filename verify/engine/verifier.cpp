#include "verify/engine/verifier.h"

#include <algorithm>
#include <list>

#include "core/support/progress.h"
#include "verify/audits/invariance_audit.h"
#include "verify/probes/prober.h"

namespace routerlab {
namespace {

std::vector<Subject*> runnable(std::list<Subject>& subjects) {
  std::vector<Subject*> found;
  for (Subject& subject : subjects) {
    if (subject.runnable() && !subject.sizes_run().empty()) found.push_back(&subject);
  }
  return found;
}

void mark_shared_failures(TierResult& tier, const TierResult& baseline) {
  if (baseline.cases_run == 0) {
    tier.notes.push_back(fmt::format("The baseline {} did not run: {}", baseline.name, baseline.reason));
  }
  for (ProbeResult& probe : tier.probes) {
    const auto theirs = std::ranges::find(baseline.probes, probe.name, &ProbeResult::name);
    probe.baseline_fails_too = probe.failed() && theirs != baseline.probes.end() && theirs->failed();
  }
}

std::vector<PairResult> compare_pairs(const StageJudge& judge, const Trial& trial,
                                      const std::vector<TierOutputs>& outputs) {
  std::vector<PairResult> pairs;
  for (auto first = outputs.begin(); first != outputs.end(); ++first) {
    for (auto second = first + 1; second != outputs.end(); ++second) {
      if (judge.can_compare(first->main, second->main))
        pairs.push_back(
            {first->name, second->name, compare_answers(judge, trial, first->main, second->main).difference});
    }
  }
  return pairs;
}

void audit_stage(Subject& subject, Trial& trial) {
  try {
    subject.judge.audit(subject, trial);
  } catch (const TierCrash& crash) {
    subject.lost = true;
    subject.mark_crashed(crash.what());
  }
}

std::vector<TierOutputs> verify_subjects(Trial& trial, const std::vector<ListedTier>& tiers,
                                         const VerifySettings& settings, std::list<Subject>& subjects) {
  std::vector<TierOutputs> all;
  for (auto subject = subjects.begin(); const ListedTier& tier : tiers) {
    TierOutputs outputs = tier.is_recording() ? verify_recording(*subject, trial, tier) : verify_tier(*subject, trial);
    const bool is_baseline = tier.name == settings.baseline;
    // `all` with --stage means the tiers of that stage.
    subject = subject->off_stage && !tier.named && !is_baseline ? subjects.erase(subject) : std::next(subject);
    if (outputs.main.rows > 0 && !(is_baseline && settings.hides_baseline)) all.push_back(std::move(outputs));
  }
  if (settings.wants(checks::invariance)) audit_invariance(trial, runnable(subjects));
  if (settings.wants(checks::probes) || settings.wants(checks::races)) probes::run_probes(trial, runnable(subjects));
  for (Subject* subject : runnable(subjects)) audit_stage(*subject, trial);
  return all;
}

}  // namespace

Verification verify_trial(Trial& trial, const std::vector<ListedTier>& tiers, const VerifySettings& settings,
                          WorkerClient& worker) {
  Verification verification{{.tokens = trial.tokens(), .baseline = settings.baseline}, {}};
  verification.run.tokens_unjudged = trial.tokens() - std::ssize(trial.tokens_with_answers());
  std::list<Subject> subjects;
  const auto is_baseline = [&](const auto& tier) { return tier.name == settings.baseline; };
  // All are opened first, so that a mistake in the last one's name costs no finished work.
  for (const ListedTier& tier : tiers)
    subjects.emplace_back(settings, tier.is_recording() ? worker : worker.host_of(tier.name)).open(tier, trial);
  if (settings.judge->info().is_composite()) {
    for (Subject& subject : subjects) {
      if (!subject.lost) audit_stage(subject, trial);
    }
  } else {
    verification.outputs = verify_subjects(trial, tiers, settings, subjects);
  }

  std::vector<TierResult>& results = verification.run.tiers;
  for (Subject& subject : subjects) results.push_back(subject.conclude());
  if (const auto baseline = std::ranges::find_if(results, is_baseline); baseline != results.end()) {
    for (TierResult& tier : results) {
      if (!is_baseline(tier) && tier.cases_run > 0) mark_shared_failures(tier, *baseline);
    }
    if (settings.hides_baseline) results.erase(baseline);
  }

  verification.run.pairs = compare_pairs(*settings.judge, trial, verification.outputs);
  clear_progress();
  return verification;
}

}  // namespace routerlab
