// Writing a failure's inputs as a small fixture, with the command that replays it.
#pragma once

#include "verify/engine/subject.h"

namespace routerlab {

// The root attribute that says what found a saved failure. Replaying such a file saves nothing more.
constexpr const char* saved_failure_attribute = "saved_failure";

// Fills in the fault's `saved` and `replay`. A file that cannot be written becomes a note, and never ends the run.
void save_failure(Subject& subject, Fixture evidence, const ReplayFlags& flags, Fault& fault);

}  // namespace routerlab
