// Comparing two recordings token by token, and finding what caused each flip.
#pragma once

#include "fixtures/fixture_file.h"
#include "stages/route/recordings/recording_comparison.h"

namespace routerlab {

struct NamedRecording {
  FixtureFile file;
  std::string name;
};

// In bounded memory. Throws bad_input unless both hold ids, for as many tokens and of the same shape.
RecordingComparison compare_recordings(const NamedRecording& first, const NamedRecording& second, bool two_inputs);

}  // namespace routerlab
