// Whether the order within an expert is the stable one, and whether it stays the same from run to run.
#pragma once

#include "stages/align/trial.h"
#include "verify/engine/subject.h"

namespace routerlab::align {

// Sets the tier's detail "order" to "stable", "fixed" or "changes". The last is a finding.
void audit_order(Subject& subject, AlignTrial& trial);

}  // namespace routerlab::align
