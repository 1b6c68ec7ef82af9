// From wrong outputs on ordinary inputs to a kind of fault, a diagnosis and a small fixture that shows it.
#pragma once

#include "stages/route/diagnosis/mistakes.h"
#include "verify/engine/subject.h"

namespace routerlab {

constexpr const char* value_checks = "logits,routing,weights";

// From the outputs alone: a known mistake, or else what the failed checks suggest.
Diagnosis diagnose(const Truth& truth, const Outputs& outputs, const Judgement& judgement, bool is_gate);

// Adds a fault to the subject. `reply` is from a plain run at `batch_size` on the fixture of `references`, which the
// worker must hold. The tier is launched again, to see what the fault depends on. `token_numbers` are those
// that the user knows, where the fixture has been put in another order.
void triage_case(Subject& subject, References& references, int64_t batch_size, const RunReply& reply,
                 const Judgement& judgement, std::span<const int64_t> token_numbers = {});

void triage_recording(Subject& subject, const References& references, const Recording& recording,
                      const Judgement& judgement);

}  // namespace routerlab
