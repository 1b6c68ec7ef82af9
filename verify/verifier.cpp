#include "verify/verifier.h"

#include <algorithm>

#include "core/progress.h"
#include "verify/difference.h"
#include "verify/tier_verifier.h"

namespace routerlab {

Verification verify_fixture(const Fixture& fixture, const std::vector<ListedTier>& tiers,
                            const VerifySettings& settings, WorkerClient& worker) {
  if (needs_worker(tiers)) worker.start();
  show_progress("computing the FP64 reference");
  References references(fixture);
  worker.load(fixture.router, fixture.tokens, &references.gate_logits());

  Verification verification{{.tokens = fixture.tokens.count()}, {}};
  for (const ListedTier& tier : tiers) {
    TierVerifier verifier(references, settings);
    if (tier.is_recording()) {
      verifier.verify_recording(
          tier, *std::find_if(fixture.recordings.begin(), fixture.recordings.end(),
                              [&](const auto& r) { return r.name == tier.name.substr(recording_prefix.size()); }));
    } else {
      verifier.verify_tier(tier, worker);
    }
    // `all` with --stage means the tiers of that stage.
    if (verifier.off_stage() && !tier.named) continue;
    verification.run.tiers.push_back(verifier.result());
    if (verifier.outputs().outputs.rows() > 0) verification.outputs.push_back(std::move(verifier.outputs()));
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
