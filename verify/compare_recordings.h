// Comparing two recordings token by token, and finding what caused each flip.
#pragma once

#include "core/recording_comparison.h"
#include "fixtures/fixture_file.h"

namespace routerlab {

struct NamedRecording {
  FixtureFile file;
  std::string name;
};

// In bounded memory. Throws bad_input unless both hold ids, for as many tokens and of the same shape.
RecordingComparison compare_recordings(const NamedRecording& first, const NamedRecording& second, bool two_inputs);

}  // namespace routerlab
