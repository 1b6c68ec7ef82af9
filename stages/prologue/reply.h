// The engine compares and reorders rows of tokens, and the tables are none. So they are judged as a reply arrives, on
// its own ids, and only what was found stays with it.
#pragma once

#include "stages/align/call.h"

namespace routerlab::prologue {

// What a launch's tables must say.
align::Routing routing_of(const Problem& problem, const Tensors& launch);

void tidy_reply(RunReply& reply, const Problem& problem);

// Of a reply that was tidied. Under `strict`, a finding is a fault.
Judgement judgement_of_tables(const RunReply& reply, bool strict);
Diagnosis diagnosis_of_tables(const RunReply& reply);

}  // namespace routerlab::prologue
