#include "verify/engine/verifier.h"

#include <algorithm>
#include <list>

#include "core/support/progress.h"
#include "verify/audits/invariance_audit.h"
#include "verify/engine/difference.h"
#include "verify/engine/tier_verifier.h"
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

}  // namespace

Verification verify_fixture(const Fixture& fixture, const std::vector<ListedTier>& tiers,
                            const VerifySettings& settings, WorkerClient& worker) {
  const auto host_of = [&](const ListedTier& tier) -> WorkerClient& {
    return tier.is_recording() ? worker : worker.host_of(tier.name);
  };
  for (const ListedTier& tier : tiers) {
    if (!tier.is_recording()) host_of(tier).start();
  }
  show_progress("computing the FP64 reference");
  References references(fixture);
  worker.load(fixture.router, fixture.tokens, &references.gate_logits());

  Verification verification{{.tokens = fixture.tokens.count(), .baseline = settings.baseline}, {}};
  verification.run.tokens_unjudged = references.tokens() - std::ssize(references.tokens_with_answers());
  std::list<Subject> subjects;
  const auto is_baseline = [&](const auto& tier) { return tier.name == settings.baseline; };
  // All are opened first, so that a mistake in the last one's name costs no finished work.
  for (const ListedTier& tier : tiers) subjects.emplace_back(settings, host_of(tier)).open(tier);
  for (auto subject = subjects.begin(); const ListedTier& tier : tiers) {
    TierVerifier verifier(*subject, references);
    if (tier.is_recording()) {
      verifier.verify_recording(
          tier, *std::find_if(fixture.recordings.begin(), fixture.recordings.end(),
                              [&](const auto& r) { return r.name == tier.name.substr(recording_prefix.size()); }));
    } else {
      verifier.verify_tier();
    }
    // `all` with --stage means the tiers of that stage.
    subject = subject->off_stage && !tier.named && !is_baseline(tier) ? subjects.erase(subject) : std::next(subject);
    const bool hidden = is_baseline(tier) && settings.hides_baseline;
    if (verifier.outputs().outputs.rows() > 0 && !hidden) verification.outputs.push_back(std::move(verifier.outputs()));
  }

  if (settings.wants(Check::invariance)) audit_invariance(references, runnable(subjects), worker);
  if (settings.wants(Check::probes) || settings.wants(Check::races))
    probes::run_probes(references, runnable(subjects), settings, worker);

  std::vector<TierResult>& results = verification.run.tiers;
  for (Subject& subject : subjects) results.push_back(subject.conclude());
  if (const auto baseline = std::ranges::find_if(results, is_baseline); baseline != results.end()) {
    for (TierResult& tier : results) {
      if (!is_baseline(tier) && tier.cases_run > 0) mark_shared_failures(tier, *baseline);
    }
    if (settings.hides_baseline) results.erase(baseline);
  }

  const std::vector<Recording>& outputs = verification.outputs;
  for (auto first = outputs.begin(); first != outputs.end(); ++first) {
    for (auto second = first + 1; second != outputs.end(); ++second) {
      const bool comparable =
          (first->outputs.logits && second->outputs.logits) || (first->outputs.ids && second->outputs.ids);
      if (comparable)
        verification.run.pairs.push_back(
            {first->name, second->name, references.compare(first->outputs, second->outputs).difference});
    }
  }
  clear_progress();
  return verification;
}

}  // namespace routerlab
