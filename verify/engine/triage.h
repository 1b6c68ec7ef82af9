// From wrong outputs on ordinary inputs to a kind of fault, a diagnosis and a small fixture that shows it.
#pragma once

#include "verify/engine/subject.h"

namespace routerlab {

// Adds a fault to the subject. `reply` is from a plain run of `trial`. The tier is launched again, to see what the
// fault depends on. `token_numbers` are those that the user knows, where the fixture has been put in another order.
void triage_case(Subject& subject, Trial& trial, const RunReply& reply, const Judgement& judgement,
                 std::span<const int64_t> token_numbers = {});

void triage_recording(Subject& subject, Trial& trial, const std::string& name, const RunReply& reply,
                      const Judgement& judgement);

}  // namespace routerlab
